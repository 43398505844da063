#!/usr/bin/env bash
# Install the committed code as a wheel and from a git URL, outside the checkout, and run the demo.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${1:-python3}" -m venv "$scratch/venv"
cd "$scratch"

venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
for source in dist/*.whl "git+file://$checkout"; do
  echo "Installing $source"
  venv/bin/pip install --quiet "$source"
  venv/bin/sparkml-infer demo
  venv/bin/pip uninstall --quiet --yes sparkml_infer
done

#!/usr/bin/env bash
# Run a sparkml-infer command on a cluster. Only the driver needs this package installed.
#
#   conf/submit.sh spark://HOST:7077 conf/gpu-cluster.conf doctor
#   conf/submit.sh yarn conf/cpu-cluster.conf score --model model.onnx --input in --output out
set -euo pipefail
master=${1:?Give the master} settings=${2:?Give a file of settings}
shift 2
exec spark-submit --master "$master" --properties-file "$settings" "$(dirname "$0")/job.py" "$@"

"""Settings for Sphinx. Its source is the repository's root, so links work there and on the site."""

from sparkml_infer import __version__

project, release = "sparkml_infer", __version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False
default_role = "literal"
html_theme = "furo"

"""Sphinx configuration. Build the site from the repository root with ``sphinx-build -c docs . site``."""

from ghmm_bayes import __version__

project = "ghmm-bayes"
release = __version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["index.md", "CHANGELOG.md", "docs/*.md", "docs/*/*.md", "notebooks/*.ipynb"]
default_role = "literal"

html_title = project
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are stored with their output

autodoc_default_options = {"members": True, "imported-members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give the types, with array shapes
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_custom_sections = [("Attributes", "params_style")]

# Functions return instances of these classes, and users never call their constructors.
_RESULT_CLASS_NAMES = {
    "Calibration",
    "Check",
    "Diagnosis",
    "Fit",
    "Flips",
    "Method",
    "PredictiveCheck",
    "Recording",
    "Results",
}


def _hide_result_class_signature(app, object_type, qualified_name, *unused_arguments):
    """Return an empty signature for a result class, or None to keep autodoc's signature."""
    name = qualified_name.rpartition(".")[2]
    if name in _RESULT_CLASS_NAMES:
        return "", None
    return None


def _skip_named_tuple_field(app, object_type, name, member, *unused_arguments):
    """Return True for a field whose docstring `NamedTuple` generated, or None to let autodoc decide."""
    docstring = member.__doc__ or ""
    if docstring.startswith("Alias for field"):
        return True
    return None


def _redirect_readme_links(app, document_name, source):
    """Point links to README.md at index.md, which includes it. `source` is a list that holds the page's text."""
    source[0] = source[0].replace("/README.md#", "/index.md#")


def setup(app):
    """Register the event handlers."""
    app.connect("source-read", _redirect_readme_links)
    app.connect("autodoc-process-signature", _hide_result_class_signature)
    app.connect("autodoc-skip-member", _skip_named_tuple_field)

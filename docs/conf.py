"""Sphinx's settings. `scripts/docs` builds the manual."""

from gpuresample import __version__

project, release = "gpuresample", __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme, html_title, html_show_copyright = "furo", project, False
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "tuple"}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"


def _is_foreign(app, kind, name, member, skip, options):
    """Leave out what a class inherits from scikit-learn, whose own manual describes it."""
    owner = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return True if owner.startswith("sklearn") or name.endswith("_request") else None


def _without_fields(app, kind, name, member, options, signature, returns):
    """Users never construct a result, so its arguments would only be noise."""
    return ("", None) if hasattr(member, "__dataclass_fields__") and "schemes" not in name else None


def setup(app):
    app.connect("autodoc-process-signature", _without_fields)
    app.connect("autodoc-skip-member", _is_foreign)

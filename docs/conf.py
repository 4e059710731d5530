"""Sphinx settings."""

import inspect
import re
import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "tests/quick_backend.py"))["speed_up"]()

# ruff: noqa: E402
import keras
from sphinx.util.nodes import make_refnode

import kdensity

project = "kdensity"
release = kdensity.__version__
copyright = "The kdensity developers"
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "matplotlib.sphinxext.mathmpl",  # formulas as images, so the site needs no network
    "matplotlib.sphinxext.plot_directive",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "templates"]
templates_path = ["templates"]
# A link where `link_short_names` finds one, and else plain code.
default_role = "py:obj"
html_theme = "furo"
html_title = "kdensity"
html_static_path = ["static"]
html_css_files = ["site.css"]

autodoc_member_order = "groupwise"
# NumPy's aliases would be spelled out; docstrings give the shapes.
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
copybutton_exclude = ".linenos, .gp, .go"
doctest_global_setup = (
    "import keras, numpy as np, kdensity as kd; keras.utils.set_random_seed(0)"
)

sphinx_gallery_conf = {
    "examples_dirs": ["../tutorials", "../examples"],
    "gallery_dirs": ["tutorials", "gallery"],
    # The gallery's long runs keep their stored pictures.
    "filename_pattern": r"tutorials[/\\]\d_",
    "ignore_pattern": r"common|demo_app|read_table|two_workers",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "min_reported_time": 1000,
    "show_signature": False,
    "capture_repr": (),
}

mathmpl_fontsize = 14.0
mathmpl_srcset = ["2x"]
plot_include_source = True
plot_formats = [("png", 100)]
plot_html_show_formats = plot_html_show_source_link = False
plot_rcparams = {"figure.figsize": (7, 3.6)}
plot_apply_rcparams = True

# Where a bare name is looked for, in this order.
OWNERS = [
    "",
    "Mixture.",
    "MixtureHead.",
    "MixtureDensityRegressor.",
    "Tracks.",
    "metrics.",
    "plots.",
]
# These are more often an argument, or Keras's own method.
TOO_COMMON = {
    "k",
    "dim",
    "family",
    "support",
    "fit",
    "predict",
    "save",
    "row",
    "covariance",
}


def link_short_names(app, env, node, content):
    """Link `hdr`, `dist.hdr(0.9)` and `kd.metrics.NLL` to their entries."""
    name = re.sub(r"^(kd|dist)\.|\(.*", "", node["reftarget"])
    for owner in OWNERS if name not in TOO_COMMON else ():
        if entry := env.domains["py"].objects.get(f"kdensity.{owner}{name}"):
            return make_refnode(
                app.builder, node["refdoc"], entry.docname, entry.node_id, content
            )
    return None


def layer_signature(app, what, name, obj, options, signature, annotation):
    """Keras's `Layer.__new__` hides a layer's arguments behind `*args, **kwargs`."""
    if what != "class" or not issubclass(obj, keras.Layer):
        return None
    parameters = list(inspect.signature(obj.__init__).parameters.values())[1:]
    return str(
        inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    ), None


def own_members(name):
    """The public methods and properties of a class that kdensity has documented."""
    cls = getattr(kdensity, name, None) or getattr(kdensity.datasets, name, None)
    owners = [
        vars(base)
        for base in inspect.getmro(cls or object)
        if "kdensity" in base.__module__
    ]
    found = {
        key
        for own in owners
        for key, value in own.items()
        if "Example:" in (value.__doc__ or "")
    }
    return sorted(key for key in found if not key.startswith("_"))


autosummary_context = {"own_members": own_members}
suppress_warnings = ["config.cache"]  # which cannot pickle that function
viewcode_follow_imported_members = True


def setup(app):
    app.connect("autodoc-process-signature", layer_signature)
    app.connect("missing-reference", link_short_names)

"""Sphinx settings."""

import inspect
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "Agg")

import keras

import kdensity

project = "kdensity"
release = kdensity.__version__
copyright = "The kdensity developers"
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
    "sphinx.ext.napoleon",
    "matplotlib.sphinxext.mathmpl",  # formulas as images, so the site needs no network
    "matplotlib.sphinxext.plot_directive",
    "sphinx_copybutton",
]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme = "furo"
html_title = "kdensity"
html_static_path = ["static"]
html_css_files = ["site.css"]

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
doctest_global_setup = "import keras, numpy as np, kdensity as kd; keras.utils.set_random_seed(0)"

mathmpl_fontsize = 14.0
mathmpl_srcset = ["2x"]
plot_include_source = True
plot_formats = [("png", 100)]
plot_html_show_formats = plot_html_show_source_link = False
plot_rcparams = {"figure.figsize": (7, 3.6)}
plot_apply_rcparams = True


def layer_signature(app, what, name, obj, options, signature, annotation):
    """Keras's `Layer.__new__` hides a layer's arguments behind `*args, **kwargs`."""
    if what != "class" or not issubclass(obj, keras.Layer):
        return None
    parameters = list(inspect.signature(obj.__init__).parameters.values())[1:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])), None


def setup(app):
    app.connect("autodoc-process-signature", layer_signature)

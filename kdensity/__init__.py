"""Regression where one input can have several right answers, for Keras."""

import importlib
from typing import TYPE_CHECKING, Any

from kdensity import datasets, format_2, plots
from kdensity.distribution import Mixture, Region
from kdensity.heads.centers import make_centers
from kdensity.prediction.predict import predict_distribution
from kdensity.support.support import Support
from kdensity.support.targets import right_censored
from kdensity.tracks import Tracks

# Importing these registers them with Keras. Predictions and a loaded estimator work
# without it.
try:
    from kdensity import metrics
    from kdensity.callbacks.keep_best import KeepBest
    from kdensity.callbacks.pruner import ComponentPruner
    from kdensity.callbacks.shrink import shrink
    from kdensity.callbacks.threshold import PruningReport
    from kdensity.layers import KernelMixtureHead, MixtureHead, MixtureSampler
    from kdensity.losses import cec_nll, kmn_nll, mdn_nll
except ModuleNotFoundError as error:
    if (error.name or "").split(".")[0] not in ("keras", "tensorflow"):
        raise

if TYPE_CHECKING:
    from kdensity.estimator import MixtureDensityRegressor, log_likelihood_scorer

format_2.register_old_modules()

__version__ = "0.3.0"
__all__ = [
    "ComponentPruner",
    "KeepBest",
    "KernelMixtureHead",
    "Mixture",
    "MixtureDensityRegressor",
    "MixtureHead",
    "MixtureSampler",
    "PruningReport",
    "Region",
    "Support",
    "Tracks",
    "cec_nll",
    "datasets",
    "kmn_nll",
    "log_likelihood_scorer",
    "make_centers",
    "mdn_nll",
    "metrics",
    "plots",
    "predict_distribution",
    "right_censored",
    "shrink",
]


def __getattr__(name: str) -> Any:
    """Import the estimator, and so scikit-learn, on first use."""
    if name in ("MixtureDensityRegressor", "log_likelihood_scorer"):
        return getattr(importlib.import_module("kdensity.estimator"), name)
    if name in __all__:
        raise ImportError(
            f"kd.{name} needs Keras and a back end: pip install keras tensorflow"
        )
    raise AttributeError(f"module 'kdensity' has no attribute {name!r}")

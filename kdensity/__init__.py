"""Regression where one input can have several right answers, for Keras."""

import importlib
from typing import TYPE_CHECKING, Any

from kdensity import datasets, metrics, plots
from kdensity.callbacks.keep_best import KeepBest
from kdensity.callbacks.pruner import ComponentPruner
from kdensity.callbacks.shrink import shrink
from kdensity.callbacks.threshold import PruningReport
from kdensity.core.centers import make_centers
from kdensity.distribution import Mixture, Region
from kdensity.layers import KernelMixtureHead, MixtureHead, MixtureSampler
from kdensity.losses import cec_nll, kmn_nll, mdn_nll
from kdensity.prediction.predict import predict_distribution

if TYPE_CHECKING:
    from kdensity.estimator import MixtureDensityRegressor, log_likelihood_scorer

__version__ = "0.2.0"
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
    "cec_nll",
    "datasets",
    "kmn_nll",
    "log_likelihood_scorer",
    "make_centers",
    "mdn_nll",
    "metrics",
    "plots",
    "predict_distribution",
    "shrink",
]


def __getattr__(name: str) -> Any:
    """Import the estimator, and so scikit-learn, on first use."""
    if name in __all__:
        return getattr(importlib.import_module("kdensity.estimator"), name)
    raise AttributeError(f"module 'kdensity' has no attribute {name!r}")

"""The scikit-learn estimator. Importing this package imports scikit-learn."""

from kdensity.estimator.regressor import MixtureDensityRegressor
from kdensity.estimator.scorer import log_likelihood_scorer

__all__ = ["MixtureDensityRegressor", "log_likelihood_scorer"]

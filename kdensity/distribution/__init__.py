"""Predicted distributions and their solvers, in NumPy float64 and without Keras."""

from kdensity.distribution.mixture import Mixture
from kdensity.distribution.region import Region

__all__ = ["Mixture", "Region"]

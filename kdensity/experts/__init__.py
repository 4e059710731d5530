"""A few smooth experts and a gate, fitted on fixed features.

Their groups are the tracks.
"""

from kdensity.experts.experts import Experts
from kdensity.experts.sample import Sample

__all__ = ["Experts", "Sample"]

"""Moving targets to unit scale and predictions back, in float64."""

import dataclasses

import numpy as np

from kdensity.arrays import NUMPY, Floats
from kdensity.families import get_family
from kdensity.families.components import Components
from kdensity.heads.follow_up import FollowUp
from kdensity.heads.scaling import Scaling
from kdensity.support.intervals import Intervals


@dataclasses.dataclass(frozen=True)
class Units:
    """An offset and a unit for each target's latent value, y or log y."""

    family: str
    offset: Floats
    unit: Floats

    @classmethod
    def fit(cls, family: str, y: Floats, weights: Floats) -> Units:
        """From targets of shape `(n, d)`."""
        latent = get_family(family).to_latent(y, NUMPY)
        scaling = Scaling.fit(latent, weights, 3, NUMPY)
        # A constant has no spread; a small unit keeps its prediction close to it.
        varies = np.ptp(latent, axis=0) > 0
        unit = scaling.unit[:, 0] * np.where(varies, 1, 1e-3)
        return cls(family, scaling.center[:, 0], unit)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the latent value is log y."""
        return get_family(self.family).is_logarithmic

    def standardise_latent(self, latent: Floats) -> Floats:
        """For latent values of shape `(..., d, m)`."""
        return (latent - self.offset[:, None]) / self.unit[:, None]

    @property
    def standard_family(self) -> str:
        """The family that the standardised targets are modelled by."""
        return get_family(self.family).latent_name

    def standardise(self, y: Floats) -> Floats:
        """The targets that the network sees."""
        return (get_family(self.family).to_latent(y, NUMPY) - self.offset) / self.unit

    def standardise_intervals(self, intervals: Intervals) -> Intervals:
        """The same for intervals of the latent values."""
        low = self.standardise_latent(intervals.low)
        high = self.standardise_latent(intervals.high)
        width = intervals.width / self.unit[:, None]
        return Intervals(low, high, width, np.zeros_like(width), intervals.hits)

    def standardise_scaling(self, scaling: Scaling) -> Scaling:
        """The same for a head's scaling."""
        unit = self.unit[:, None]
        return scaling._replace(
            start=self.standardise_latent(scaling.start),
            center=self.standardise_latent(scaling.center),
            unit=np.ones_like(unit),
            floor=np.minimum(scaling.floor / unit, 1.0),
        )

    def standardise_follow_up(self, follow_up: FollowUp) -> FollowUp:
        """The same for the end of follow-up."""
        return FollowUp(
            self.standardise_latent(follow_up.end),
            follow_up.tail / self.unit[:, None],
        )

    def restore(self, components: Components) -> Components:
        """The network's mixtures in the user's units."""
        unit = self.unit[:, None]
        family = get_family(self.family).with_parameters(**components.family.parameters)
        loc = components.loc * unit + self.offset[:, None]
        return components.widen_targets(unit, NUMPY).replace(family=family, loc=loc)

"""Moving targets to unit scale and predictions back, in float64."""

import dataclasses

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.components import Components, lower_indices, rein_in_light
from kdensity.families import get_family


@dataclasses.dataclass(frozen=True)
class Units:
    """An offset and a unit for each target's latent value: y, or log y for a lognormal."""

    family: str
    offset: Floats
    unit: Floats

    @classmethod
    def fit(cls, family: str, y: Floats) -> "Units":
        """From targets of shape `(n, d)`."""
        latent = get_family(family).to_latent(y, NUMPY)
        offset = np.median(latent, axis=0)
        spread = (latent - offset).std(axis=0)
        # A constant has no spread; a small unit keeps its prediction close to it.
        return cls(
            family, offset, np.where(spread > 0, spread, 1e-3 * (np.abs(offset) + (offset == 0)))
        )

    @property
    def standard_family(self) -> str:
        """The family that the standardised targets are modelled by."""
        return get_family(self.family).latent_name

    def standardise(self, y: Floats) -> Floats:
        """The targets that the network sees."""
        return (get_family(self.family).to_latent(y, NUMPY) - self.offset) / self.unit

    def restore(self, components: Components) -> Components:
        """The network's mixtures in the user's units."""
        unit, rows = self.unit[:, None], lower_indices(len(self.unit))[0]
        restored = dataclasses.replace(
            components,
            family=get_family(self.family).with_parameters(**components.family.parameters),
            loc=components.loc * unit + self.offset[:, None],
            scale=components.scale * unit,
            lower=None if components.lower is None else components.lower * unit[rows],
        )
        return rein_in_light(restored, self.offset[:, None], unit, NUMPY)

"""The members of an ensemble that were trained together."""

import dataclasses
import functools
import operator

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.estimator.network import Architecture
from kdensity.estimator.ramps import pad_features
from kdensity.families.components import Components

# A component that would move further is too wide to have a mean worth keeping.
_MOST_LOG_SHIFT = 1.0


@dataclasses.dataclass(frozen=True)
class Network:
    """Members that were trained as one network.

    Attributes:
        components: For each member, the indices of the components that it uses.
        widening: The factor on each member's scales.
        floor: Below which no factor takes a scale in a row whose components disagree,
            shape `(d, 1)`.
    """

    architecture: Architecture
    weights: dict[str, np.ndarray]
    components: list[list[int]]
    widening: Floats
    floor: Floats | float = 0.0

    def widen(self, components: Components, factor: Array) -> Components:
        """Multiply the scales, but keep them from narrowing to spikes on tied values.

        Where the means were fitted, the locations move so that those stay. The tail
        past the last follow-up keeps its width: widened, it would spill over the times
        that were seen.
        """
        if follow_up := self.architecture.follow_up(self.weights):
            factor = factor ** (1 - follow_up.tail_shares(components, NUMPY))
        wider = components.widen(factor)
        wider = wider.replace(scale=np.maximum(wider.scale, self._floor(components)))
        if not self.architecture.fits_mean:
            return wider
        unit = self.weights["log_unit"]
        added = wider.latent_variances(NUMPY) - components.latent_variances(NUMPY)
        log_mean_growth = (unit**2 * added / 2).clip(-_MOST_LOG_SHIFT, _MOST_LOG_SHIFT)
        return wider.replace(loc=wider.loc - log_mean_growth / unit)

    def _floor(self, components: Components) -> Floats:
        """Lower for a row whose components agree: the features have fixed its value."""
        centre = components.average(components.loc, NUMPY)[..., None]
        disagreement = components.average(np.abs(components.loc - centre), NUMPY)
        return np.minimum(self.floor, 2 * disagreement[..., None])

    @functools.cached_property
    def _precise_weights(self) -> dict[str, Floats]:
        """In float64, so that a row's answer does not depend on its batch."""
        return {
            name: values.astype(np.float64) for name, values in self.weights.items()
        }

    def hidden(self, x: np.ndarray, member: int) -> Floats:
        """One member's last hidden layer, for inputs of shape `(n, features)`."""
        names = [name for name in self.weights if name.startswith(("ramp", "hidden"))]
        own = {name: self._precise_weights[name][[member]] for name in names}
        x = pad_features(x[None], self.architecture.features).astype(np.float64)
        return self.architecture.hidden(own, x, NUMPY, lambda values: values)[0]

    def predict(self, x: np.ndarray, trend: Floats) -> list[Components]:
        """Each member's mixtures, for `x` of shape `(1 or members, n, features)`."""
        x = pad_features(x, self.architecture.features).astype(np.float64)
        together = self.architecture.forward(self._precise_weights, x, trend, NUMPY)
        together = self.widen(together, self.widening[:, None, None, None])
        return [
            together.take(member).map(operator.itemgetter((..., used)))
            for member, used in enumerate(self.components)
        ]

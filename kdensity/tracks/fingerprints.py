"""Where a row lies among the inputs, told from its prediction alone."""

import numpy as np

from kdensity.core.arrays import Floats
from kdensity.distribution import Mixture

_PLACE_AXES, _FEATURES = 12, 40
_ROWS_A_FEATURE = 20  # with fewer, the features could fit any signs of a gap
_COVER_WEIGHT = 0.01
_NOISE = 1e-3  # of the first axis: a weaker one holds little but float32's rounding


class Fingerprints:
    """Two principal-component views of a row's parameters.

    Its place weighs each component by its probability, so that near rows have like
    branches. Its features are whitened, and hold the pruned components too, which
    follow the input just as smoothly.
    """

    def __init__(self, dist: Mixture) -> None:
        batch = dist._batch
        self._kind = dist.k, dist.dim, dist.family
        self.has_fixed_centres = len(batch) > 1 and not np.ptp(batch.loc, axis=0).any()
        centre = np.einsum("nk,nkd->d", batch.weights, batch.loc) / len(batch)
        squares = (batch.loc - centre) ** 2 + batch.scale**2
        self._unit = np.sqrt(np.einsum("nk,nkd->d", batch.weights, squares) / len(batch))
        self._usage = np.sqrt(batch.weights.mean(axis=0))
        # A head's cover for outliers copies the heaviest component, and so jumps with it.
        heaviest = batch.loc[np.arange(len(batch)), batch.weights.argmax(axis=1), None]
        copies = (batch.loc == heaviest).all(axis=-1) & (batch.weights < _COVER_WEIGHT)
        self._smooth = ~copies.any(axis=0) | copies.any(axis=0).all()
        places, features = self._raw(dist)
        self._means = places.mean(axis=0), features.mean(axis=0)
        self._to_places = _axes(places, _PLACE_AXES)[0]
        distinct = len(np.unique(features, axis=0))
        axes, sizes = _axes(features, min(_FEATURES, distinct // _ROWS_A_FEATURE + 1))
        self._to_features = axes / sizes

    def _raw(self, dist: Mixture) -> tuple[Floats, Floats]:
        batch = dist._batch
        loc = batch.loc / self._unit
        places = np.c_[np.sqrt(batch.weights), _flat(loc * self._usage[:, None])]
        return places, _flat(np.concatenate([loc, np.log(batch.scale)], axis=-1)[:, self._smooth])

    def __call__(self, dist: Mixture) -> tuple[Floats, Floats]:
        """The places, and the features with a first column of ones."""
        if (dist.k, dist.dim, dist.family) != self._kind:
            raise ValueError(
                "These Tracks were fitted for k={}, {} target(s) and family={!r}".format(
                    *self._kind
                )
                + f", but got {dist!r}. Pass a prediction of the same model, or fit them again."
            )
        places, features = (
            raw - mean for raw, mean in zip(self._raw(dist), self._means, strict=True)
        )
        return places @ self._to_places, np.c_[np.ones(len(places)), features @ self._to_features]


def _flat(values: Floats) -> Floats:
    return values.reshape(len(values), values.shape[1] * values.shape[2])


def _axes(values: Floats, most: int) -> tuple[Floats, Floats]:
    """The first principal axes as columns, and the deviation along each."""
    _, sizes, axes = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    count = max(min(most, int((sizes > _NOISE * sizes[0]).sum())), 1)
    return axes[:count].T, np.maximum(sizes[:count] / len(values) ** 0.5, 1e-9)

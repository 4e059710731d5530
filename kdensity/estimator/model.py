"""All that a fitted estimator knows."""

import dataclasses
import functools

import numpy as np

from kdensity.arrays import Floats
from kdensity.checks import require_memory
from kdensity.distribution import Mixture
from kdensity.distribution.batch import Batch
from kdensity.distribution.mixture import as_mixture
from kdensity.estimator.conformal import Calibration
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.table import Table
from kdensity.support.support import Support
from kdensity.tables.frames import TableLike, as_frame, has_names
from kdensity.tracks import Tracks, TracksError


@dataclasses.dataclass(frozen=True)
class Fitted:
    """Plain values and arrays, which `storage` saves.

    Attributes:
        column_target: Whether the training `y` had an axis for the targets.
        sample: Up to 1,000 encoded training rows, which the tracks are fitted on.
        zero_substitute: As for `Batch`, as is `heaping`.
        capped_support: What predictions have in place of `support`, after
            `format_2.migrate`.
    """

    table: Table
    ensemble: Ensemble
    column_target: bool
    sample: np.ndarray | None = None
    support: tuple[Support, ...] | None = None
    zero_substitute: tuple[float, ...] | None = None
    calibration: Calibration | None = None
    capped_support: tuple[Support, ...] | None = None
    heaping: float = 0.0
    n_tracks: int | None = None
    target_names: tuple[str, ...] | None = None

    @property
    def dim(self) -> int:
        """The number of targets."""
        return len(self.ensemble.units.unit)

    @functools.cached_property
    def tracks(self) -> Tracks:
        """The groups of the ensemble's experts.

        Without any, they are fitted on first use.
        """
        if self.sample is None:
            raise TracksError(
                "This estimator was saved without the rows that tracks_ needs. Fit "
                "it again, or use kd.Tracks().fit(model.predict_distribution(X), y)."
            )
        dist = self.predict(self.sample, np.zeros(len(self.sample)))
        return Tracks(self.n_tracks).fit(dist)

    def encode(self, X: TableLike) -> tuple[np.ndarray, Floats]:
        """The members' inputs, and the spread to add to each row."""
        x, beyond, unknown = self.table.encode(as_frame(X), has_names(X))
        return x, self.ensemble.extra_spread(beyond, unknown)

    def interval(
        self,
        dist: Mixture,
        level: float,
        target: int,
    ) -> tuple[Floats, Floats]:
        """That of one target in a prediction; conformal if there is a `calibration`."""

        def alone(whole: Mixture) -> Mixture:
            return whole if self.dim == 1 else whole.marginal(target)

        if self.calibration is None:
            return alone(dist).interval(level)
        return self.calibration.by_target[target].interval(
            alone(dist),
            level,
            lambda *rows: alone(self.predict(*rows)),
        )

    def predict(self, x: np.ndarray, extra_spread: Floats) -> Mixture:
        """For encoded rows."""
        shape = len(x), len(self.ensemble.members), 1 + 2 * self.dim
        require_memory(shape, "The mixtures")
        # One member's kernels ripple, and pooling smooths that better than a vote.
        has_kernels = self.ensemble.networks[0].architecture.has_kernels
        batch = Batch.join(
            self.ensemble.predict(x, extra_spread),
            len(x),
            support=self.capped_support or self.support,
            members=None if has_kernels else self.ensemble.members,
            cover=np.tile(self.ensemble.cover, (len(x), 1)),
            zero_substitute=self.zero_substitute,
            follow_up=self.ensemble.follow_up,
            heaping=self.heaping,
            tracks=self.ensemble.tracks,
            track_points=self.ensemble.track_points,
            names=self.target_names,
        )
        return as_mixture(batch)

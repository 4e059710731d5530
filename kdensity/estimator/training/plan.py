"""The estimator's arguments, checked, and with defaults that suit the table's size."""

import dataclasses
from typing import Any

import numpy as np

from kdensity.checks import as_choice, as_count, as_widths
from kdensity.estimator.folds import Folds
from kdensity.estimator.training.designs import BRANCHING, NETWORKS, NOISY, Design
from kdensity.limits import LIMITS
from kdensity.tracks.tracks import as_track_count

# By the number of rows, with straight lines between.
_STEPS = {
    0: 100,
    200: 2400,
    1500: 2400,
    4000: 4800,
    10_000: 6000,
    50_000: 10_000,
    500_000: 30_000,
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to train.

    Attributes:
        networks: For each, its designs and its learning rate.
        repeats: How many members each design has, each holding out another fold.
    """

    method: str
    k: int | None
    family: str
    covariance: str
    networks: list[tuple[tuple[Design, ...], float]]
    repeats: int
    hidden_units: tuple[int, ...]
    steps: int
    batch_size: int
    n_tracks: int | None

    @classmethod
    def make(cls, folds: Folds, options: dict[str, Any]) -> Plan:
        """From the estimator's parameters."""
        rows = len(folds.labels)
        k = options["k"]
        method = as_choice(options["method"], "method", ("mdn", "cec", "kmn"))
        # Where rows are few, members differ most, so averaging gains most.
        usual_members = 16 if folds.independent_rows < 500 else 8
        members = _given(options["n_members"], usual_members)
        members = as_count(members, "n_members", 2, LIMITS.members)
        if members % 2:
            raise ValueError(f"n_members must be even, but got {members}.")
        networks: list[tuple[tuple[Design, ...], float]] = list(NETWORKS)
        if members % 4:  # one design of each network
            networks = [
                (tuple(each for each in designs if each in (BRANCHING, NOISY)), rate)
                for designs, rate in NETWORKS
            ]
        is_small = rows < 6000
        hidden = _given(options["hidden_units"], [64 if is_small else 96] * 2)
        if k is not None:
            k = as_count(k, "k", 1, LIMITS.components)
        steps = _given(options["max_steps"], default_steps(rows))
        return cls(
            method=method,
            k=k,
            family=options["family"],
            covariance=as_choice(options["covariance"], "covariance", ("diag", "full")),
            networks=networks,
            repeats=members // sum(len(designs) for designs, _ in networks),
            hidden_units=tuple(as_widths(np.ravel(hidden), "hidden_units")),
            steps=as_count(steps, "max_steps"),
            batch_size=64 if is_small else 128 if rows < 20_000 else 256,
            n_tracks=as_track_count(options["n_tracks"]),
        )


def default_steps(rows: int) -> int:
    """Enough for precise data; noisy data stops earlier."""
    return int(np.interp(rows, list(_STEPS), list(_STEPS.values())))


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value

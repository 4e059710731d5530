"""Opening a `MixtureHead` that was saved in format 1, which has no prior."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from kdensity.arrays import Floats
from kdensity.heads.format_1 import NO_GATES, as_shared_form
from kdensity.heads.scaling import Scaling

if TYPE_CHECKING:
    from kdensity.layers.mixture_head import MixtureHead


def with_whole_scaling(config: dict[str, Any]) -> dict[str, Any]:
    """A copy of the config. In format 1, the scaling has three parts, and is final."""
    if "adapted" in config:
        return dict(config)
    parts = {name: np.array(value) for name, value in config["scaling"].items()}
    scaling = Scaling.without_strays(**parts)
    return config | {"scaling": scaling._asdict(), "adapted": True}


def load_scaling(head: "MixtureHead", own: list[Floats]) -> None:
    """Format 1 keeps it among the head's `own` variables, after the sharpness."""
    if len(own) > 1:
        head.adaptation.set(Scaling.without_strays(*own[1:]))


def load_into_prior(head: "MixtureHead", own: list[Floats]) -> None:
    """Let a head with a prior predict as the one without did, if it had variables."""
    if own:
        head.projection.convert = functools.partial(as_shared_form, head.layout, own[0])
        head.state["gate_start"] = np.full(head.k, NO_GATES)
        head.form.restart(head.stated_rows or 0)

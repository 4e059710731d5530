"""Weights of format 1, whose components stand alone, in the shared form."""

import numpy as np

from kdensity.arrays import NUMPY, Floats
from kdensity.heads.output_format import Layout
from kdensity.heads.parameterization import SEPARATE, SHARED

# A `gate_start` from which no gate saturates, so that the weights are a plain softmax.
# Any further, and float32 would blur them.
NO_GATES = -200.0


def as_shared_form(
    layout: Layout,
    sharpness: Floats,
    kernel: Floats,
    bias: Floats,
) -> tuple[Floats, Floats]:
    """The kernel and the bias that, with `NO_GATES`, predict as these did."""
    rows = np.vstack([kernel, bias]).reshape(len(kernel) + 1, layout.used, -1)
    raw = layout.split(rows, NUMPY)
    gain = float(SEPARATE.gain(sharpness, NUMPY))
    raw.log_weights[:-1] *= gain / SHARED.gate_rate
    raw.log_weights[-1] *= gain / SHARED.share_rate
    raw.scale[:] *= SEPARATE.scale_rate / SHARED.scale_rate
    raw.scale[-1] += (SEPARATE.scale_start - SHARED.scale_start) / SHARED.scale_rate
    padded = np.pad(rows.reshape(len(rows), -1), [(0, 0), (0, 2 * layout.dim)])
    return padded[:-1], padded[-1]

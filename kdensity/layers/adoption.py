"""Writing experts into the Dense layer of a `MixtureHead`."""

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Floats
from kdensity.experts import Experts
from kdensity.experts.basis import affine
from kdensity.heads.output_format import Layout
from kdensity.heads.parameterization import SHARED, split_columns
from kdensity.heads.scaling import Scaling

# Below any threshold, even once the cover for outliers has lifted it.
_SPARE_LOGIT = -18.0


def as_dense(
    experts: Experts,
    values: Floats,
    dense: Floats,
    layout: Layout,
    scaling: Scaling,
) -> tuple[Floats, dict[str, Floats]]:
    """The inverse of `SHARED`: the new `dense`, and each component's state.

    The other components lose their weight, and go on following the input.

    Args:
        values: The layer's inputs, shape `(n, m)`.
        dense: Its bias and then its kernel, shape `(1 + m, columns)`.
    """
    dense = dense.astype(float)
    k = scaling.start.shape[1]
    own, trend, log_spread = split_columns(dense, layout, NUMPY)
    slots = np.argsort(scaling.reach.max(axis=0), kind="stable")[: len(experts.tracks)]
    for field in own.arrays().values():
        field[..., slots] = 0
    log_spread[:] = own.log_weights[:] = 0

    # The bias holds the shares, so each gate's own offset is its start.
    most_open = affine(values, experts.opening).max(axis=1)
    least_logit = min(most_open.min(), 0) + experts.log_shares.min()
    log_shares = np.full(k, _SPARE_LOGIT + least_logit)
    gate_start = np.full(k, SHARED.gate_start)
    tracks = np.full(k, -1.0)
    log_shares[slots] = experts.log_shares
    gate_start[slots] = experts.opening[0]
    tracks[slots] = experts.tracks
    own.log_weights[0] = log_shares / SHARED.share_rate
    own.log_weights[1:, slots] = experts.opening[1:] / SHARED.gate_rate

    unit = scaling.unit * scaling.reach[:, slots]
    is_bias = np.eye(len(dense), 1)[..., None]
    shared = trend * SHARED.trend_rate * scaling.unit
    shared = shared + is_bias * scaling.start[:, slots]
    own.loc[..., slots] = (experts.loc - shared) / unit
    slope, start = _softplus_line(experts, values, scaling.floor, unit)
    raw_scale = slope * experts.log_scale + is_bias * (start - SHARED.scale_start)
    own.scale[..., slots] = raw_scale / SHARED.scale_rate
    least_scale = np.zeros(scaling.start.shape)
    least_scale[:, slots] = np.exp(experts.log_scale_range[0])
    return dense, {
        "gate_start": gate_start,
        "tracks": tracks,
        "least_scale": least_scale,
    }


def _softplus_line(
    experts: Experts,
    values: Floats,
    floor: Floats,
    unit: Floats,
) -> tuple[Floats, Floats]:
    """The slope and the start of a line from each log scale to the raw scale."""
    fitted = experts.predict(values)
    log_scale = affine(values, experts.log_scale)
    wanted = np.maximum(fitted.scale - floor, 0.2 * fitted.scale) / unit
    raw = wanted + np.log(-np.expm1(-wanted))
    shares = np.exp(NUMPY.log_softmax(fitted.log_weights, axis=0))[:, None]
    centre = (shares * log_scale).sum(axis=0)
    offsets = log_scale - centre
    variance = (shares * offsets**2).sum(axis=0) + SMALL
    slope = (shares * offsets * raw).sum(axis=0) / variance
    return slope, (shares * raw).sum(axis=0) - slope * centre

"""Turning an estimator that was pickled in format 1 into one of today.

Such a pickle fills `Table`, `Units`, `Ensemble` and `Architecture` with their old
attributes, so those classes keep their modules. Of its scikit-learn objects only the
attributes are read, since their methods change between releases.
"""

import dataclasses
from typing import Any

import numpy as np

from kdensity.arrays import Floats
from kdensity.estimator import format_2
from kdensity.estimator.conformal import Calibration
from kdensity.estimator.encodings import Levels, Scale, squash
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.members import Network
from kdensity.estimator.model import Fitted
from kdensity.estimator.network import Architecture
from kdensity.estimator.storage import require_format
from kdensity.estimator.table import Column, Table
from kdensity.heads.format_1 import NO_GATES, as_shared_form
from kdensity.heads.parameterization import kernel_units
from kdensity.heads.scaling import Scaling
from kdensity.tables import dates, text
from kdensity.tables.columns import Reader

_DATE_FORMATS = {
    "date": [],
    "day-first date": dates.DAY_FIRST,
    "month-first date": dates.MONTH_FIRST,
}
_DATE_FEATURES = 7


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of today's estimator, from those of the old one."""
    state = {"support": None, "censored": False, "allow_missing": False, **state}
    if "format_version_" not in state:  # never fitted
        return state
    require_format(state.pop("format_version_"), 1)
    table, order = _table(vars(state.pop("table_")), state.get("feature_names_in_"))
    ensemble = _ensemble(vars(state.pop("ensemble_")), state.pop("units_"), order)
    calibration = state.pop("calibration_")
    if calibration is not None:
        x, y = calibration
        calibration = Calibration(x[:, order], np.zeros(len(x)), y)
    fitted = Fitted(
        table,
        ensemble,
        bool(state.pop("_column_target")),
        calibration=calibration,
    )
    return state | {"_fitted": format_2.migrate(fitted)}


def _table(old: dict[str, Any], names: Any) -> tuple[Table, list[int]]:
    """Also the old index of each feature: labels came first, then numbers and flags."""
    levels = _levels(vars(old["labels"]))
    label_start = 0
    number_start = sum(each.width for each in levels)
    scales = _scales(*(vars(step) for _, step in vars(old["numbers"])["steps"]))
    columns: list[Column] = []
    order: list[int] = []
    for i, kind in enumerate(old["kinds"]):
        name = i if names is None else str(names[i])
        if kind == "label":
            own = levels.pop(0)
            columns.append(Column(name, Reader("label", exact=True), [], own))
            order += range(label_start, label_start := label_start + own.width)
            continue
        codes = tuple(text.tidy(old.get("placeholders", {}).get(i) or ["?"]))
        reader = Reader("number", codes=codes)
        if kind != "number":
            reader = Reader("date", formats=tuple(_DATE_FORMATS[kind]), codes=codes)
        taken = [
            scales.pop(0) for _ in range(1 if kind == "number" else _DATE_FEATURES)
        ]
        columns.append(Column(name, reader, [scale for scale, _ in taken], None))
        order += [number_start + place for _, places in taken for place in places]
    return Table(columns, names is not None), order


def _levels(encoder: dict[str, Any]) -> list[Levels]:
    found = []
    for i, labels in enumerate(encoder.get("categories_", [])):
        rare = encoder["_infrequent_indices"][i]
        common = labels if rare is None else np.delete(labels, rare)
        found.append(Levels(common.tolist(), rare is not None, [], np.empty((1, 0))))
    return found


def _scales(
    imputer: dict[str, Any],
    scaler: dict[str, Any],
) -> list[tuple[Scale, list[int]]]:
    """With the places of their features among the old numbers."""
    if "statistics_" not in imputer:
        return []
    fills = imputer["statistics_"]
    flagged = vars(imputer["indicator_"])["features_"].tolist()
    mean = scaler["mean_"]
    spread = scaler["scale_"]
    found = []
    for i, fill in enumerate(np.nan_to_num(fills)):
        places, flag = [i], None
        if i in flagged:
            places.append(j := len(fills) + flagged.index(i))
            present, missing = squash((np.arange(2) - mean[j]) / spread[j])
            flag = present, missing
        found.append((Scale(fill, mean[i], spread[i], np.empty((2, 0)), flag), places))
    return found


def _ensemble(old: dict[str, Any], units: Any, order: list[int]) -> Ensemble:
    fields = dict(vars(old["architecture"]))
    centers = fields.pop("centers")
    architecture = Architecture(**fields)
    kernel, bias, centre, height, *rest = (
        np.asarray(each, float) for each in old["weights"]
    )
    weights = {
        "ramp_column": np.argsort(order)[np.abs(kernel).argmax(axis=1, keepdims=True)],
        "ramp_slope": kernel.sum(axis=1, keepdims=True),
        "ramp_bias": bias,
        "ramp_centre": centre,
        "ramp_height": height,
        "follows_trend": np.zeros(1),
    }
    if centers is None:
        *rest, sharpness, start, unit, floor, head_kernel, head_bias = rest
        rest += _shared_head(architecture, sharpness, head_kernel, head_bias)
        weights |= Scaling.without_strays(start, unit, floor)._asdict()
        weights["gate_start"] = np.array(NO_GATES)
    else:
        weights["centers"] = np.array(centers)
        weights["variance_unit"], weights["variance_floor"] = kernel_units(
            np.array(centers)
        )
    names = [
        f"{layer}_{part}"
        for layer in architecture.layers
        for part in ("kernel", "bias")
    ]
    weights |= dict(zip(names, rest, strict=True))
    used = [list(range(architecture.k))] * architecture.members
    network = Network(architecture, weights, used, old["widening"])
    return Ensemble(dataclasses.replace(units), [network], old["shares"])


def _shared_head(
    shape: Architecture,
    sharpness: Floats,
    kernel: Floats,
    bias: Floats,
) -> list[Floats]:
    members = [
        as_shared_form(shape.layout, sharpness, *each)
        for each in zip(kernel, bias, strict=True)
    ]
    kernel, bias = map(np.array, zip(*members, strict=True))
    return [kernel, bias[:, None]]

"""The prediction along one feature of a table, with the others held fixed."""

import textwrap
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, TINY, Floats, Ints
from kdensity.checks import as_named_floats, column_names, require_same_order
from kdensity.distribution import Mixture
from kdensity.distribution.mixture import target_indices
from kdensity.families import NORMAL
from kdensity.heads.scaling import CLIPPED_TAIL
from kdensity.plots import canvas
from kdensity.plots.along import draw_bands, draw_density
from kdensity.prediction.predict import predict_frame
from kdensity.support.intervals import typical_value
from kdensity.tables import text
from kdensity.tables.columns import Reader
from kdensity.tables.frames import TableLike, as_frame
from kdensity.tracks import Tracks

if TYPE_CHECKING:
    from keras import Model
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

_POINTS, _MOST_LEVELS = 200, 20
_COMPARED, _SHOWN_SHARE, _SHOWN = 5000, 0.15, (60, 600)  # rows
_WEEKLY_FROM = 60  # days
_MOST_HELD = 12  # values that are written out

_LONGEST_LABEL = 24  # characters
_WEEK = 7  # days
_DAY = pd.Timedelta(days=1)


class _Axis(NamedTuple):
    """A feature laid along the x axis.

    Attributes:
        cells: The values to predict at.
        places: Where those lie.
        rows: Where each row lies; NaN if it is off the axis.
        moved: Each row's value once it is on the slice.
        levels: The names of the places, for a category.
        weekday: The one that all the dates fall on, if they do.
    """

    cells: Any
    places: Floats
    rows: Floats
    moved: pd.Series
    levels: list[str] | None = None
    weekday: str | None = None


def profile(
    model: "Model | BaseEstimator",
    X: TableLike,
    feature: Hashable,
    y: ArrayLike | None = None,
    at: int | Mapping[Hashable, object] | ArrayLike | None = None,
    ax: "Axes | None" = None,
    target: int | str | None = None,
) -> "Axes":
    """The prediction along one feature, with the others held at one row.

    It shows the density, and a line for each track. A category gets a column for each
    of its 20 commonest levels. Dates that span months are all taken on one weekday:
    that of `at`, or else a typical one. The held values are written below the axis.

    Args:
        model: A Keras model or an estimator.
        X: Its inputs, of shape `(n, features)`.
        feature: The name or the position of a column of numbers, categories or dates.
        y: The targets. The rows that lie nearest to the slice are drawn: those whose
            prediction changes least when their other features are set to `at`. A
            censored one is a triangle that points to its open end.
        at: A position in `X`, a row, or some features' values by name. By default
            the row nearest to the medians and the commonest categories.
        ax: The axes to draw on.
        target: The index or the name of the target to show, if the model has several.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> model = keras.Sequential([keras.Input((3,)), kd.MixtureHead(k=2)])
        >>> ax = kd.plots.profile(model, X, feature=0, at={1: 0.5})
    """
    require_same_order(X, y, "y")
    frame = as_frame(X).reset_index(drop=True)
    name = _find(frame, feature)
    some = np.random.default_rng(0).permutation(len(frame))[:_COMPARED]
    anchor, given = _anchor(frame.iloc[some], frame, at)

    def predict(rows: pd.DataFrame) -> Mixture:
        dist = predict_frame(model, rows, X)
        if dist.dim > 1 and target is None:
            raise ValueError(
                f"This plot shows one of the {dist.dim} targets. Pass target=0."
            )
        return dist.marginal(target or 0)

    def on_slice(cells: Any) -> Mixture:
        rows = anchor.iloc[np.zeros(len(cells), int)].reset_index(drop=True)
        rows[name] = pd.Series(cells).reset_index(drop=True)
        return predict(rows)

    axis = _lay_out(frame[name], anchor[name], None if name in given else on_slice)
    dist = on_slice(axis.cells)
    ax = canvas.axes(ax)
    limits = canvas.target_range(dist)
    tracks = None
    if (whole := predict_frame(model, anchor, X)).dim == 1:
        tracks = getattr(model, "tracks_", None)
    elif y is not None and np.ndim(y) > 1:
        index = target_indices(whole, target)[0]
        names = whole.target_names or column_names(y)
        y = as_named_floats(y, "y", whole.target_names)[:, index]
        y = pd.Series(y, name=names[index]) if names else y
    if y is not None:
        least, greatest = canvas.read_ends(y, (len(frame),))
        observed = typical_value(least, greatest, NORMAL, NUMPY)
        some = some[np.isfinite(axis.rows[some] + observed[some])]
    if y is not None and len(some):
        moved = on_slice(axis.moved.iloc[some])
        near = some[_nearest(predict(frame.iloc[some]), moved)]
        reach = 0.3 if axis.levels else 0
        jitter = np.random.default_rng(0).uniform(-reach, reach, len(near))
        is_open = [np.isinf(greatest[near]), np.isinf(least[near])]
        markers = np.select(is_open, ["^", "v"], "o")
        for marker in np.unique(markers).tolist():
            own = markers == marker
            places = (axis.rows[near] + jitter)[own]
            canvas.draw_dots(ax, places, observed[near][own], marker)
        ends = np.quantile(observed[near], [CLIPPED_TAIL, 1 - CLIPPED_TAIL])
        low, high = canvas.padded(*ends)
        limits = min(limits[0], low), max(limits[1], high)
    _draw(ax, dist, axis, limits, tracks)
    if isinstance(axis.cells, pd.DatetimeIndex):
        _show_dates(ax)
    canvas.label(ax, frame[name].rename(_title(name)), y, dist)
    _write_held(ax, anchor.drop(columns=[name]), axis.weekday)
    return ax


def _title(name: Any) -> str:
    return name if isinstance(name, str) else f"feature {name}"


def _find(frame: pd.DataFrame, feature: Any) -> Any:
    if feature in frame.columns:
        return feature
    count = frame.shape[1]
    if isinstance(feature, int | np.integer) and -count <= feature < count:
        return frame.columns[feature]
    raise ValueError(
        f"X has no feature {feature!r}. Its columns are {list(frame.columns)[:30]}."
    )


def _anchor(
    sample: pd.DataFrame,
    frame: pd.DataFrame,
    at: Any,
) -> tuple[pd.DataFrame, list[Any]]:
    """The row to hold the other features at, and the names that `at` gave."""
    if isinstance(at, int | np.integer):
        return frame.iloc[[at]], list(frame.columns)
    distance = np.zeros(len(sample))
    for _, cells in sample.items():
        if (reader := Reader.settle(cells)).kind == "label":
            codes, _ = pd.factorize(reader.labels(cells))
            counts = np.bincount(codes)[codes]
            distance += 0.5 * (1 - counts / counts.max())
        else:
            ranks = pd.Series(reader.values(cells)).rank(pct=True)
            distance += np.nan_to_num(np.abs(ranks - 0.5), nan=1)
    row = sample.iloc[[distance.argmin()]].copy()
    if isinstance(at, pd.DataFrame) and len(at) == 1:
        at = at.iloc[0]
    if at is not None and not isinstance(at, Mapping | pd.Series):
        if np.size(at) != frame.shape[1]:
            raise ValueError(
                f"at must be one row of {frame.shape[1]} values, or some by name."
            )
        at = dict(zip(frame.columns, np.ravel(np.array(at, object)), strict=True))
    values = () if at is None else at.items()
    given = {_find(frame, name): value for name, value in values}
    for name, value in given.items():
        row[name] = [value]
    return row, list(given)


def _lay_out(
    cells: pd.Series,
    held: pd.Series,
    predict: Callable[[Any], Mixture] | None,
) -> _Axis:
    """Without `predict`, dates keep the weekday of the `held` one."""
    reader = Reader.settle(cells)
    values = None if reader.kind == "label" else reader.values(cells)
    if values is None or (reader.kind == "number" and pd.Series(values).nunique() <= 2):
        labels = pd.Series(
            Reader("label", exact=reader.exact or bool(reader.spellings)).labels(cells)
        )
        common = labels[cells.notna()].value_counts().index[:_MOST_LEVELS].sort_values()
        firsts = cells.iloc[[labels.eq(level).argmax() for level in common]]
        rows = common.get_indexer(labels)
        names = [text.spelled(value) for value in firsts]
        return _Axis(
            firsts,
            np.arange(len(common), dtype=float),
            np.where(rows < 0, np.nan, rows),
            cells,
            names,
        )
    low, high = np.nanquantile(values, [0.002, 0.998], method="nearest")
    places = np.linspace(low, high, _POINTS)
    is_shown = (values >= low) & (values <= high)
    distinct = np.unique(values[is_shown])
    rows = np.where(is_shown, values, np.nan)
    is_whole = len(distinct) <= _POINTS and (distinct % 1 == 0).all()
    places = distinct if is_whole else places
    if reader.kind == "time":
        return _Axis(pd.to_timedelta(places, unit="s"), places, rows, cells)
    if reader.kind != "date":
        return _Axis(places, places, rows, cells)
    if high - low <= _WEEKLY_FROM or (is_whole and np.diff(distinct).min() >= _WEEK):
        return _Axis(_as_dates(places), places, rows, cells)

    # One time of the week, or its cycles would alias.
    day = reader.values(held)[0] if predict is None else np.nan
    if np.isnan(day):
        week = np.nanquantile(values, 0.5, method="nearest") + np.arange(_WEEK)
        day = week[0]
        if predict:  # the day with the median prediction
            order = np.argsort(predict(_as_dates(week)).median())
            day = week[order[_WEEK // 2]]
    weeks = np.ceil((high - low) / _WEEK / _POINTS)
    places = np.arange(low + (day - low) % _WEEK, high, _WEEK * weeks)
    moved = pd.Series(_as_dates(day + _WEEK * np.round((values - day) / _WEEK)))
    return _Axis(
        _as_dates(places),
        places,
        rows,
        moved,
        weekday=_as_dates(places).day_name()[0],
    )


def _as_dates(days: Floats) -> pd.DatetimeIndex:
    return pd.to_datetime(days * _DAY.total_seconds(), unit="s", utc=True)


def _nearest(own: Mixture, moved: Mixture) -> Ints:
    """The rows whose quartiles move least, beside their spread."""
    before, after = (dist.quantile([0.1, 0.5, 0.9]) for dist in (own, moved))
    spread = after[:, -1] - after[:, 0] + TINY
    change = np.abs(before - after).sum(axis=1) / spread
    wanted = max(_SHOWN_SHARE * len(own), (change < 0.3).sum())
    count = int(np.clip(wanted, *_SHOWN))
    return np.argsort(change, kind="stable")[:count]


def _draw(
    ax: "Axes",
    dist: Mixture,
    axis: _Axis,
    limits: tuple[float, float],
    tracks: Tracks | None,
) -> None:
    lines = (tracks or Tracks().fit(dist)).to_frame(dist)
    if axis.levels is None:
        draw_density(ax, dist, axis.places, limits)
        draw_bands(ax, axis.places, lines, alpha=0.0)
    else:
        for i, place in enumerate(axis.places):
            draw_density(ax, dist[[i, i]], place + np.array([-0.2, 0.2]), limits)
        colors = np.array(canvas.COLORS)[lines["track"] % len(canvas.COLORS)]
        widths = canvas.line_widths(lines["weight"].to_numpy())
        ax.hlines(
            lines["mean"],
            lines["row"] - 0.4,
            lines["row"] + 0.4,
            list(colors),
            linewidths=widths,
        )
        crowded = sum(map(len, axis.levels)) > 30
        style: dict[str, Any] = {"rotation": 45, "ha": "right"} if crowded else {}
        ax.set_xticks(
            axis.places,
            [name[:_LONGEST_LABEL] for name in axis.levels],
            parse_math=False,
            **style,
        )
    ax.set_ylim(limits)


def _show_dates(ax: "Axes") -> None:
    from matplotlib import dates

    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _write_held(ax: "Axes", row: pd.DataFrame, weekday: str | None) -> None:
    """Below the axis's label, where the layout makes room for it."""
    held = [f"{weekday}s"] * bool(weekday)
    for name, cells in row.iloc[:, :_MOST_HELD].items():
        value = cells.iloc[0]
        is_small = isinstance(value, float | np.floating) and abs(float(value)) < 1e4
        shown = f"{value:.4g}" if is_small else str(value).removesuffix(" 00:00:00")
        held.append(f"{_title(name)} = {shown[:_LONGEST_LABEL]}")
    held += [f"{row.shape[1] - _MOST_HELD} more"] * (row.shape[1] > _MOST_HELD)
    if held:
        ax.annotate(
            textwrap.fill("Held at: " + ", ".join(held), 60),
            (0.5, 0), (0, -4), ax.xaxis.label, "offset points",
            ha="center", va="top", fontsize="small", color="0.35", parse_math=False,
        )  # fmt: skip

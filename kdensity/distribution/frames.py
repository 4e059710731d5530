"""Answers with a varying number of lines a row, as tidy DataFrames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kdensity.arrays import Array, Bools
from kdensity.checks import require_memory
from kdensity.distribution.batch import Batch, Block

Columns = dict[str, Array]


def tidy(columns: Columns, targets: tuple[str, ...] | None) -> pd.DataFrame:
    """A column for several targets becomes `name_0`, `name_1`, or takes their names."""
    flat = {}
    for name, values in columns.items():
        if values.ndim == 1 or values.shape[1] == 1:
            flat[name] = values.reshape(-1)
        else:
            for i, column in enumerate(values.T):
                flat[f"{name}_{targets[i] if targets else i}"] = column
    return pd.DataFrame(flat, copy=False)


def lines_where(
    present: Bools,
    name: str,
    columns: Columns,
    targets: tuple[str, ...] | None,
) -> pd.DataFrame:
    """A line for each row and part that is `present`, with `name` for the part's index.

    Args:
        present: Shape `(n, parts)`, which the shape of each column starts with.
    """
    rows, parts = np.nonzero(present)
    lines = {key: values[present] for key, values in columns.items()}
    return tidy({"row": rows, name: parts} | lines, targets)


def collect(
    batch: Batch,
    solver: Callable[[Block], Columns],
    empty: Columns,
    cost: Callable[[int], int] = int,
) -> Columns:
    """Join the lines that a solver gives for each block, in the order of their rows.

    Args:
        empty: The columns of an answer with no lines, other than `row`.
    """
    parts: dict[str, list[Any]] = {"row": [np.empty(0, np.intp)]}
    parts |= {name: [values] for name, values in empty.items()}
    for block in batch.blocks(cost):
        lines = solver(block)
        lines["row"] = block.rows[lines["row"]]
        for name, values in lines.items():
            parts[name].append(values)
    order = np.argsort(np.concatenate(parts["row"]), kind="stable")
    return {name: np.concatenate(parts.pop(name))[order] for name in list(parts)}


def component_frame(batch: Batch, scale: Array) -> pd.DataFrame:
    """A line for each live component."""
    live = batch.weights > 0
    require_memory((int(live.sum()), 4 + 2 * batch.dim), "The table")
    columns = {"weight": batch.weights, "loc": batch.loc, "scale": scale}
    return lines_where(
        live, "component", columns | batch.family.parameters, batch.names
    )

"""Ways to write a cell that are each clear alone, but not in one column."""

import re
from typing import Any

_CLOCK, _MINUTES = r"\d+:\d\d:[\d.]+", r"(2[4-9]|[3-9]\d):\d\d"
_NAIVE, _ZONED = r"(?!.*:.*[-+]).*\d( ?[AaPp][Mm])?", r".*:.*[-+](?!00)[\d:]+"
_MEGA, _MILLI = r".*\d ?M[A-Za-z]{0,2}", r".*\d ?m[A-Za-z]{0,2}"
_BARE = r"[-\d.,]+"
_HOURS = "could start with hours or with minutes. Write all of them like 0:59:30."
_ZONE = (
    "could be hours off, since only some cells have a time zone. Give all one, or none."
)
_UNIT = "may be in another unit than the other cells. Convert them to one."

# By its name in saved files: what a column has, in over which share of its cells; what
# cannot stand beside that; and why.
_CLASHES = {
    "clock": (_CLOCK, 0, _MINUTES, _HOURS),
    "hours": (r"\d:\d\d:[\d.]+", 0, r"\d+:\d\d", _HOURS),
    "minutes": (_MINUTES, 0, _CLOCK, _HOURS),
    "zoned": (_ZONED, 0, _NAIVE, _ZONE),
    "naive": (_NAIVE, 0.5, _ZONED, _ZONE),
    "mega": (_MEGA, 0, _MILLI, _UNIT),
    "milli": (_MILLI, 0, _MEGA, _UNIT),
    "fractions": (r"-?0?[.,]\d+", 0.25, ".*%", _UNIT),
    "percent": (".*%", 0.5, r"-?0?[.,]\d+", _UNIT),
    "thousands": (r".*\d ?([kKMB]|bn)", 0.5, _BARE, _UNIT),
    "numbers": (_BARE, 0.5, r"-?\d+ days .*", _UNIT),
}


def find_habits(cells: Any) -> tuple[str, ...]:
    """The names of the ways in which these cells are written."""
    return tuple(
        name
        for name, (habit, share, _, _) in _CLASHES.items()
        if len(_matching(habit, cells)) > share * len(cells)
    )


def refuse_clashes(cells: Any, habits: tuple[str, ...]) -> None:
    """Raise for the first cell that cannot stand in a column of these habits."""
    for name in habits:
        _, _, clash, reason = _CLASHES[name]
        for cell in _matching(clash, cells):
            raise ValueError(f"{cell!r} {reason}")


def _matching(pattern: str, cells: Any) -> list[str]:
    return list(filter(re.compile(rf"\s*(?:{pattern})\s*").fullmatch, map(str, cells)))

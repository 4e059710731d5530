"""The families that a component can come from, one to a file."""

from kdensity.checks import as_choice
from kdensity.families.base import Family
from kdensity.families.lognormal import LogNormal
from kdensity.families.normal import Normal
from kdensity.families.student_t import StudentT

# The order is part of the output format (see `output_format`): add new families at the end.
FAMILIES: dict[str, Family] = {kind.name: kind() for kind in (Normal, LogNormal, StudentT)}
NORMAL = FAMILIES["normal"]


def get_family(name: str) -> Family:
    """The family of this name."""
    return FAMILIES[as_choice(name, "family", FAMILIES)]

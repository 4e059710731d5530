"""The families that a component can come from, one to a file in this folder."""

import importlib
import pkgutil

from kdensity.checks import as_choice
from kdensity.families.base import FAMILIES, Family
from kdensity.families.normal import NORMAL

for _module in pkgutil.iter_modules(__path__):  # each family registers itself
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["FAMILIES", "NORMAL", "Family", "get_family"]


def get_family(name: str) -> Family:
    """The family of this name."""
    return FAMILIES[as_choice(name, "family", FAMILIES)]

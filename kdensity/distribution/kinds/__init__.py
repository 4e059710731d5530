"""The kinds of target, each of which answers every question about a mixture its way.

Nothing else asks whether a target has a support. A new kind is a subclass of `Plain`
in a file of its own, and a case in `kind_of`.
"""

from kdensity.distribution.kinds.plain import Plain
from kdensity.distribution.kinds.recorded import Recorded
from kdensity.support.support import WHOLE_LINE, SupportArrays

__all__ = ["Plain", "kind_of"]


def kind_of(
    support: SupportArrays | None,
    zero_substitute: tuple[float, ...] | None = None,
) -> Plain:
    """The kind of target that has this support, in either array namespace."""
    if support is None:
        return Plain(WHOLE_LINE, zero_substitute)
    return Recorded(support, zero_substitute)

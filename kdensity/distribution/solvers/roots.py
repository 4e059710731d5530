"""Newton's method, kept inside a bracket, on many equations at once.

SciPy's `find_root` takes no derivative and no starting guess, and so needs
several times as many evaluations of a mixture.
"""

from collections.abc import Callable

import numpy as np

from kdensity.arrays import Floats, Ints

_MOST_STEPS = 2200  # bisection alone exhausts any float64 bracket in fewer


def find_roots(
    evaluate: Callable[[Floats, Ints], tuple[Floats, Floats]],
    low: Floats,
    high: Floats,
    start: Floats,
    tolerance: float,
) -> Floats:
    """Solve f(x) = 0 for functions that are negative at `low` and positive at `high`.

    Args:
        evaluate: Gives f and its slope at x, for the equations of the given indices.
        tolerance: An equation is solved once |f| is within this, or x can move no more.
    """
    roots = np.where((start >= low) & (start <= high), start, (low + high) / 2)
    active = np.flatnonzero(low < high)
    x = roots[active]
    low = low[active]
    high = high[active]
    last = before = np.full(len(active), np.inf)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        with np.errstate(all="ignore"):
            value, slope = evaluate(x, active)
            newton = x - value / slope
        low = np.where(value < 0, x, low)
        high = np.where(value < 0, high, x)
        # Bisect where Newton leaves the bracket, or its steps stop shrinking.
        in_bracket = (newton >= low) & (newton <= high)
        trusted = in_bracket & (np.abs(newton - x) < 0.5 * before)
        following = np.where(trusted, newton, (low + high) / 2)
        roots[active] = x
        going = (np.abs(value) > tolerance) & (following != x)
        before = last[going]
        last = np.abs(following - x)[going]
        active = active[going]
        x = following[going]
        low = low[going]
        high = high[going]
    return roots

"""A Gaussian process that gives some members a trend to start from.

On a small table it interpolates better than a network. Its kernel is a sum of three
Matérn 3/2 kernels, each with a length for every feature, so that each can take one
interaction. It is solved on at most 1,000 basis rows, by the approximation known as the
subset of regressors.
"""

import dataclasses
import functools

import numpy as np
from scipy import linalg, special

from kdensity.arrays import TINY, Floats, Ints, floored_exp
from kdensity.estimator.folds import Folds
from kdensity.estimator.units import Units

_KERNELS = 3
_SEARCH_ROWS = 700  # used to learn the lengths, at a cost of their cube
_SEARCH_STEPS = 14
_SOLVE_ROWS = 6000  # used for the coefficients
MOST_FEATURES = 400
# Rows are weighted as if the noise were Student's t, so that outliers pull less.
_DF = 4.0
_POWER_ROWS = 350  # used to compare transforms of the target
_LEAST_GAIN = 0.04  # in nats a row, for a transform to be taken
BASIS_ROWS = 1000
_RUN = 512  # rows at a time, whose kernel values then stay in the cache


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Σ amplitude × (1 + r) exp(-r), where r is the distance scaled by `rates`.

    Attributes:
        rates: Shape `(kernels, features)`.
        noise: The variance of a row, in the unit of the amplitudes.
    """

    rates: Floats
    amplitudes: Floats
    noise: float

    @classmethod
    def search(
        cls,
        x: Floats,
        y: Floats,
        kernels: int,
        steps: int,
        rng: np.random.Generator,
    ) -> Kernel:
        """Raise the marginal likelihood by Rprop, which needs no line search."""
        radius = max(x.var(axis=0).sum(), 1e-3) ** 0.5
        start = np.log(0.5 / radius) + np.arange(kernels)[:, None]
        start = start + 0.5 * (kernels > 1) * rng.standard_normal((kernels, x.shape[1]))
        logs = np.r_[np.log(0.03), -1.5 * np.arange(kernels), start.ravel()]
        size = np.full(len(logs), 0.4)
        last = np.zeros(len(logs))
        noises = np.ones(len(x))

        def kernel() -> Kernel:
            noise, amplitudes, rates = np.split(np.exp(logs), [1, 1 + kernels])
            return cls(rates.reshape(kernels, -1), amplitudes, float(noise[0]) + 1e-6)

        for step in range(steps):
            gradient, robust = kernel()._gradient(x, y - y.mean(axis=0), noises)
            noises = robust if step >= 3 and kernels > 1 else noises
            sign = np.sign(gradient)
            growth = np.select([sign * last > 0, sign * last < 0], [1.2, 0.5], 1)
            size = np.minimum(size * growth, 0.7)
            last = np.where(sign * last < 0, 0, sign)
            logs = logs - size * last
        return kernel()

    def _gradient(self, x: Floats, y: Floats, noises: Floats) -> tuple[Floats, Floats]:
        """The cost's gradient by the log parameters, and each row's noise factor."""
        scaled = [x * rates for rates in self.rates]
        terms = [
            _matern(each, each, a)
            for each, a in zip(scaled, self.amplitudes, strict=True)
        ]
        noise = self.noise * noises
        inverse = _inverse(sum(values for values, _ in terms) + np.diag(noise))
        alpha = inverse @ y
        alpha /= np.sqrt((alpha * y).mean(axis=0) + TINY) * y.shape[1] ** 0.5
        excess = (alpha**2).sum(axis=1) - inverse.diagonal()
        misfit = (noise**2 * excess + noise) / self.noise
        slope = np.subtract(inverse, alpha @ alpha.T, out=inverse)
        amplitudes = [np.vdot(slope, values) for values, _ in terms]
        rates = []
        for each, (_, falls), logs in zip(
            scaled,
            terms,
            np.log(self.rates),
            strict=True,
        ):
            falls *= slope
            own = (each * (falls @ each)).sum(axis=0) - falls.sum(axis=1) @ each**2
            # A prior keeps the lengths together.
            rates.append(own + logs - logs.mean())
        gradient = np.r_[slope.diagonal() @ noise, 0, amplitudes[1:], np.ravel(rates)]
        return gradient, (_DF + np.maximum(misfit, 0)) / (_DF + 1)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        """Between the rows of `a` and those of `b`."""
        pairs = zip(self.rates, self.amplitudes, strict=True)
        terms = (_matern(a * rates, b * rates, size)[0] for rates, size in pairs)
        return np.asarray(sum(terms))


def _matern(a: Floats, b: Floats, amplitude: float) -> tuple[Floats, Floats]:
    """The kernel's values, and those without the factor 1 + r."""
    # One product gives every |a|² - 2 a·b + |b|².
    left = np.c_[-2 * a, (a * a).sum(axis=1), np.ones(len(a))]
    right = np.c_[b, np.ones(len(b)), (b * b).sum(axis=1)]
    r = left @ right.T
    np.sqrt(np.abs(r, out=r), out=r)
    falls = floored_exp(np.log(amplitude) - r)
    r += 1
    return np.multiply(r, falls, out=r), falls


def _inverse(matrix: Floats) -> Floats:
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    lower, _ = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)
    return lower.T + np.tril(lower, -1)


def best_power(x: np.ndarray, y: Floats, rng: np.random.Generator) -> float:
    """The Box-Cox power, 1, ½ or 0, under which left-out rows fit best."""
    x = x[:_POWER_ROWS].astype(float)
    y = y[:_POWER_ROWS]
    costs = []
    for power in 1.0, 0.5, 0.0:
        u = special.boxcox(y, power)
        kernel = Kernel.search(x, u, 1, 10, rng)
        inverse = _inverse(kernel(x, x) + kernel.noise * np.eye(len(x)))
        alpha = inverse @ (u - u.mean(axis=0))
        errors = np.abs(alpha) / inverse.diagonal()[:, None]  # of each row, left out
        log_jacobian = (1 - power) * np.log(y).mean(axis=0)
        cost = np.log(errors.mean(axis=0) + TINY) + log_jacobian
        costs.append(cost.mean() - _LEAST_GAIN * (power == 1))
    return 1 - 0.5 * int(np.argmin(costs))


@dataclasses.dataclass(frozen=True)
class Process:
    """The posterior mean of the transformed targets.

    Attributes:
        basis: Encoded training rows, with only the `features` that the kernel reads.
        least_root: If it models the square root of y, and not the members' own target,
            the least root in training.
    """

    features: Ints
    basis: np.ndarray
    kernel: Kernel
    coefficients: Floats
    mean: Floats
    least_root: Floats | None

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        u: Floats,
        weights: Floats,
        folds: Folds,
        order: Ints,
        relevance: Floats,
        root: bool,
        rng: np.random.Generator,
    ) -> tuple[Process, Floats]:
        """The process, and its prediction for each row from the other folds.

        Args:
            order: Rows of positive weight in random order, those that repeat none
                first.
        """
        features = np.sort(np.argsort(-relevance, kind="stable")[:MOST_FEATURES])
        some = order[:_SEARCH_ROWS]
        used = order[:_SOLVE_ROWS]
        some = some[: max(round((1 / folds.copies[order]).sum()), 1)]
        x = x[:, features]
        mean = np.average(u[used], 0, weights[used])
        kernel = Kernel.search(
            x[some].astype(float),
            u[some],
            _KERNELS,
            _SEARCH_STEPS,
            rng,
        )
        basis = np.unique(x[order[:BASIS_ROWS]], axis=0)
        factor = linalg.cholesky(
            kernel(basis, basis) + 1e-7 * kernel.amplitudes.sum() * np.eye(len(basis)),
            lower=True,
        )
        runs = np.array_split(used, len(used) // _RUN + 1)
        design = np.concatenate([kernel(x[run], basis) for run in runs])
        design = linalg.solve_triangular(
            factor,
            design.T,
            lower=True,
            overwrite_b=True,
        ).T
        ridge = functools.partial(
            _ridge_by_fold,
            design,
            u[used] - mean,
            folds.labels[used],
            folds.count,
        )
        precision = weights[used] / folds.copies[used] / kernel.noise
        errors = (u[used] - mean - ridge(precision)[1]) ** 2
        misfit = (errors / (2.2 * np.median(errors, axis=0) + TINY)).mean(axis=1)
        solutions, own = ridge(precision * (_DF + 1) / (_DF + misfit))
        coefficients = [
            linalg.solve_triangular(factor, each, "T", lower=True) for each in solutions
        ]

        trend = np.empty(u.shape)
        rest = ~np.isin(np.arange(len(x)), used)
        trend[used] = own + mean
        for fold in range(folds.count):
            rows = rest & (folds.labels == fold)
            trend[rows] = _predict(kernel, x[rows], basis, coefficients[fold]) + mean
        least_root = u[order].min(axis=0) if root else None
        return cls(features, basis, kernel, coefficients[-1], mean, least_root), trend

    def in_units(self, predicted: Floats, units: Units) -> Floats:
        """A prediction as the members' own target."""
        if self.least_root is None:
            return predicted
        return units.standardise(np.maximum(predicted, self.least_root) ** 2)

    def predict(self, x: np.ndarray) -> Floats:
        """Shape `(n, d)`."""
        x = x[:, self.features]
        return _predict(self.kernel, x, self.basis, self.coefficients) + self.mean


def _predict(
    kernel: Kernel,
    x: np.ndarray,
    basis: np.ndarray,
    coefficients: Floats,
) -> Floats:
    runs = np.array_split(x, len(x) // (_RUN // 4) + 1)
    return np.concatenate([kernel(run, basis) @ coefficients for run in runs])


def _ridge_by_fold(
    design: Floats,
    y: Floats,
    folds: Ints,
    count: int,
    precision: Floats,
) -> tuple[list[Floats], Floats]:
    """The solution without each fold and then with all; and the out-of-fold fit."""
    weighted = design * np.sqrt(precision)[:, None]
    y = y * np.sqrt(precision)[:, None]
    gram = weighted.T @ weighted + np.eye(design.shape[1])
    moment = weighted.T @ y
    solutions = []
    own = np.empty(y.shape)
    for fold in range(count + 1):
        rows = folds == fold
        part = weighted[rows]
        factor = linalg.cho_factor((gram - part.T @ part).T, True, True, False)
        solutions.append(
            linalg.cho_solve(factor, moment - part.T @ y[rows], check_finite=False)
        )
        own[rows] = design[rows] @ solutions[-1]
    return solutions, own

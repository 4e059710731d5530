"""Scoring whole distributions in scikit-learn's model selection."""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from kdensity.checks import require_same_order
from kdensity.prediction.predict import final_estimator
from kdensity.tables.frames import TableLike


def log_likelihood_scorer(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean `Mixture.log_prob` of `y`, for scikit-learn's `scoring=`.

    Args:
        estimator: A `MixtureDensityRegressor`, or a `Pipeline` or search around one.
        X: A table with n rows.
        y: The targets, as that estimator's `fit` takes them.
        sample_weight: Shape `(n,)`. Rows of weight 0 are left out.

    Example:
        >>> X, y = kd.datasets.two_branches(500)
        >>> model = kd.MixtureDensityRegressor(max_steps=300, random_state=0).fit(X, y)
        >>> X, y = kd.datasets.two_branches(200, seed=1)
        >>> kd.log_likelihood_scorer(model, X, y) > -0.5
        True
    """
    for name, values in ("y", y), ("sample_weight", sample_weight):
        require_same_order(X, values, name)  # before a pipeline drops the index
    estimator, X = final_estimator(estimator, X)
    rows = estimator._read_targets(X, y, sample_weight)
    dist = estimator.predict_distribution(X)[rows.counted]
    targets = rows.targets
    scores = dist.log_prob(targets.ends, censored=True)
    return float(scores @ targets.weights / targets.weights.sum())


def _routing() -> MetadataRequest:
    request = MetadataRequest(owner="log_likelihood_scorer")
    request.score.add_request(param="sample_weight", alias=True)
    return request


# scikit-learn asks a scorer one of these before it passes on any weights: the first
# under metadata routing, and the second without, where the scorer is one of several.
vars(log_likelihood_scorer).update(
    get_metadata_routing=_routing,
    _accept_sample_weight=lambda: True,
)

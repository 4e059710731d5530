"""From any model to a `Mixture`."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from kdensity.distribution import Mixture
from kdensity.tables.frames import has_names

if TYPE_CHECKING:
    from keras import Model
    from sklearn.base import BaseEstimator


def predict_distribution(
    model: "Model | BaseEstimator",
    x: object,
    centers: ArrayLike | None = None,
    batch_size: int | None = None,
) -> Any:
    """Predict the whole distribution of the target at each row of `x`.

    Args:
        model: A Keras model that ends in one of the heads; or a
            `MixtureDensityRegressor`, alone, at the end of a `Pipeline`, or inside a
            fitted `GridSearchCV`.
        x: Anything that `model.predict` takes.
        centers: For a network of your own that gives K weights and K variances,
            unless it is compiled with a loss that has them.
        batch_size: By default, small rows go in large batches, which is much
            faster than Keras's 32.

    Returns:
        A `Mixture`. For a model with several outputs, the same structure, with
        a `Mixture` for each head and an array for each other output.

    Example:
        >>> model = keras.Sequential([keras.Input((3,)), kd.MixtureHead(k=5)])
        >>> kd.predict_distribution(model, np.zeros((100, 3)))
        Mixture(batch_shape=(100,), k=5, family='normal', n_components=5)
    """
    if not is_estimator(model):
        # An estimator needs no Keras.
        from kdensity.prediction.keras_models import predict_keras

        return predict_keras(model, x, centers, batch_size)
    estimator, x = final_estimator(model, x)
    return estimator.predict_distribution(x)


def predict_frame(model: Any, frame: pd.DataFrame, like: Any) -> Mixture:
    """For rows that were made from the table `like`, and are given in its kind."""
    x = frame if has_names(like) else frame.to_numpy()
    dist = predict_distribution(
        model,
        x if is_estimator(model) else frame.to_numpy("float32"),
    )
    if not isinstance(dist, Mixture):
        raise ValueError(
            "This needs a model with one output. Make one: keras.Model(inputs, head)."
        )
    return dist


def is_estimator(model: object) -> bool:
    """Whether this is one of scikit-learn's kind."""
    return hasattr(model, "get_params")


def final_estimator(model: Any, x: Any) -> tuple[Any, Any]:
    """The estimator inside any searches and pipelines, and `x` as it reaches it."""
    while not hasattr(model, "predict_distribution"):
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "steps"):
            x = model[:-1].transform(x) if len(model) > 1 else x
            model = model[-1]
        else:
            raise ValueError(
                f"{type(model).__name__} holds no fitted MixtureDensityRegressor. End "
                "the pipeline with one, and fit any search with refit=True."
            )
    return model, x

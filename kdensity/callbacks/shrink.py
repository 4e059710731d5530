"""A smaller model, without the components that no input uses."""

from typing import Any

import keras
import numpy as np

from kdensity.arrays import NUMPY, Ints
from kdensity.callbacks.batches import to_numpy
from kdensity.distribution import Mixture
from kdensity.families.components import is_heaviest
from kdensity.layers import MixtureHead
from kdensity.layers.keras_compat import all_layers
from kdensity.prediction.model_outputs import find_heads, unpruned
from kdensity.prediction.predict import predict_distribution

_BY_HAND = (
    "shrink cannot reach a head inside a subclassed model or a wrapper layer. Build "
    "that model again around head.select(components), with the components that "
    "dist.to_frame() lists."
)


def shrink(model: keras.Model, x: object) -> keras.Model:
    """Copy a pruned model, leaving out the components that no row of `x` keeps.

    The copy predicts the same distributions on `x`, with the components
    renumbered in their order. It is not compiled, since its k has changed.

    Args:
        model: A Sequential or functional model with one `MixtureHead`.
        x: Inputs that cover everything the model will see, such as the training set.

    Example:
        >>> head = kd.MixtureHead(k=5, threshold=0.5)
        >>> model = keras.Sequential([keras.Input((3,)), head])
        >>> kd.shrink(model, np.zeros((10, 3))).output_shape
        (None, 1, 3)
    """
    head = _pruned_head(model)
    with unpruned(model):
        predicted = keras.tree.flatten(predict_distribution(model, x))
    dist = next(output for output in predicted if isinstance(output, Mixture))
    small = head.select(_needed(dist.weights.reshape(-1, head.k), head.threshold))
    copies: dict[keras.layers.Layer, keras.layers.Layer] = {}

    def copy(layer: keras.layers.Layer) -> keras.layers.Layer:
        if layer is head:
            return small
        # Such a layer has nothing to train, and perhaps nothing that a config can hold.
        if not layer.weights:
            return layer
        if layer not in copies:
            copies[layer] = type(layer).from_config(layer.get_config())
        return copies[layer]

    clone = keras.models.clone_model(model, clone_function=copy, recursive=True)
    if small not in find_heads(clone):
        raise ValueError(_BY_HAND)
    if not clone.built:  # a Sequential model without an Input
        predict_distribution(clone, x)
    for layer, twin in copies.items():
        _copy_variables(layer, twin)
    return clone


def _copy_variables(layer: keras.layers.Layer, twin: keras.layers.Layer) -> None:
    """As saving and loading would.

    `set_weights` leaves a `Normalization` its old mean.
    """
    for source, target in zip(all_layers(layer), all_layers(twin), strict=True):
        store: dict[str, Any] = {}
        source.save_own_variables(store)
        # NumPy copies, since JAX deletes a buffer that two models share.
        copies = {name: to_numpy(value).copy() for name, value in store.items()}
        target.load_own_variables(copies)


def _pruned_head(model: keras.Model) -> MixtureHead:
    heads = find_heads(model)
    if len(heads) != 1 or not isinstance(heads[0], MixtureHead):
        raise ValueError(
            "shrink needs a model with exactly one head, a MixtureHead. For several, "
            "use head.select(components) on each; for a kernel head, train with "
            "fewer centers."
        )
    if not isinstance(model, keras.Sequential | keras.Function):
        raise ValueError(_BY_HAND)
    if not heads[0].threshold:
        raise ValueError(
            "This model is not pruned. Call kd.ComponentPruner().apply(model) first."
        )
    return heads[0]


def _needed(weights: np.ndarray, threshold: float) -> Ints:
    """The components that survive pruning in some row.

    Also any whose absence would lift another over the threshold.
    """
    if not len(weights):
        raise ValueError("x has no rows. Pass the inputs that the model must serve.")
    alive = (weights > threshold) | is_heaviest(weights, NUMPY)
    keep = alive.any(axis=0)
    while not keep.all():
        share = weights[:, keep] / weights[:, keep].sum(axis=1, keepdims=True)
        tipped = ((share > threshold) & ~alive[:, keep]).any(axis=1)
        if not tipped.any():
            break
        keep[np.where(keep, -1, weights[tipped].sum(axis=0)).argmax()] = True
    return np.flatnonzero(keep)

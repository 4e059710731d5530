"""Finding a model's heads, and which of its outputs are mixtures."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kdensity.arrays import Floats
from kdensity.distribution import Mixture
from kdensity.distribution.mixture import as_batch, as_mixture
from kdensity.heads.centers import as_centers
from kdensity.layers import Head, KernelMixtureHead, MixtureHead, keras_compat
from kdensity.losses import MixtureLoss

_NO_HEAD = (
    "End it with kd.MixtureHead or kd.KernelMixtureHead; or, for a network of your "
    "own that gives K weights and K variances, pass centers."
)


def find_heads(model: keras.Model) -> list[Head]:
    """Every head, however deeply nested, that is not part of another."""
    if not isinstance(model, keras.Model):
        raise ValueError(
            f"Expected a keras.Model, but got {type(model).__name__}. For an exported "
            "model, use Mixture.from_output(output)."
        )
    heads = [
        layer for layer in keras_compat.all_layers(model) if isinstance(layer, Head)
    ]
    parts = [part for head in heads for part in keras_compat.all_layers(head)[1:]]
    return [head for head in heads if head not in parts]


@contextlib.contextmanager
def unpruned(model: keras.Model) -> Iterator[None]:
    """Turn pruning off for a while."""
    with contextlib.ExitStack() as stack:
        for head in find_heads(model):
            stack.enter_context(head.unpruned())
        yield


def listed_as_array(values: Any) -> Any:
    """A list of numbers as one array, which Keras would take for several."""
    leaves = keras.tree.flatten(values)
    numbers = isinstance(values, list | tuple) and all(map(np.isscalar, leaves))
    return np.array(values) if numbers else values


def by_output(model: keras.Model, values: Any, outputs: Any) -> list[Any]:
    """One of `values` for each flattened output, matched as Keras matches them."""
    count = len(keras.tree.flatten(outputs))
    names = getattr(model, "output_names", None)
    if isinstance(values, dict) and isinstance(outputs, dict):
        values = {name: values.get(name) for name in outputs}
    elif isinstance(values, dict) and names:
        values = [values.get(name) for name in names]
    flat = keras.tree.flatten(listed_as_array(values) if count == 1 else values)
    return flat if len(flat) == count else [values] * count


def read_outputs(model: keras.Model, outputs: Any, centers: Any = None) -> list[Any]:
    """The flattened outputs, with a `Mixture` in place of each that is one."""
    flat = keras.tree.flatten(outputs)
    heads = find_heads(model)
    for head in heads:
        head.check()
    losses = by_output(model, getattr(model, "loss", None), outputs)
    names = getattr(model, "output_names", None) or [None] * len(flat)
    producers = {layer.name: layer for layer in model.layers}
    results = []
    for output, loss, name, given in zip(
        flat,
        losses,
        names,
        by_output(model, centers, outputs),
        strict=True,
    ):
        producer = producers.get(name)
        candidates = [producer] if isinstance(producer, Head) else heads
        if len(flat) > 1 and not _may_be_mixture(output, producer, loss, given):
            results.append(output)
        else:
            results.append(_read(output, candidates, loss, given, alone=len(flat) == 1))
    if not any(isinstance(result, Mixture) for result in results):
        shapes = ", ".join(str(output.shape) for output in flat)
        raise ValueError(
            f"No output of this model is a mixture (shapes: {shapes}). {_NO_HEAD}"
        )
    return results


def _may_be_mixture(output: np.ndarray, producer: Any, loss: Any, centers: Any) -> bool:
    """Among several outputs, a plain one can have a head's shape by chance."""
    if isinstance(producer, Head) or isinstance(loss, MixtureLoss):
        return True
    if centers is not None and output.shape[-1] == 2 * len(centers):
        return True
    return loss is None and not isinstance(producer, keras.layers.Dense)


def _read(
    output: np.ndarray,
    heads: list[Head],
    loss: Any,
    centers: Any,
    alone: bool,
) -> Any:
    fitting = [
        head
        for head in heads
        if output.shape[-len(head.event_shape) :] == head.event_shape
    ]
    if mixture_heads := [head for head in fitting if isinstance(head, MixtureHead)]:
        return _as_heads_know(
            Mixture.from_output(output, centers if alone else None),
            mixture_heads,
        )
    stated = {} if centers is None else {"centers argument": as_centers(centers)}
    if isinstance(loss, MixtureLoss) and loss.reader.centers is not None:
        stated["loss"] = loss.reader.centers
    own = [head.centers for head in fitting if isinstance(head, KernelMixtureHead)]
    if not (own or stated):
        return output
    return Mixture.from_output(output, _agreed_centers(own, stated))


def _as_heads_know(dist: Mixture, heads: list[MixtureHead]) -> Mixture:
    """Add the tracks and the end of follow-up, if these heads agree on them."""
    (end, tracks), *others = {(head.extent.follow_up, head.tracks) for head in heads}
    if others or (end, tracks) == (None, None):
        return dist
    batch = as_batch(dist).replace(follow_up=end, tracks=tracks)
    return as_mixture(batch, dist.batch_shape)


def _agreed_centers(own: list[Floats], stated: dict[str, Floats]) -> Floats:
    """The one set of centres that the heads, the loss and the caller all mean."""
    source = "KernelMixtureHead" if own else next(iter(stated))
    options = own or [stated[source]]
    for name, centers in stated.items():
        options = [option for option in options if _same(option, centers)]
        if not options:
            raise ValueError(
                f"The {source} and the {name} have different centers. Call "
                "make_centers once, give that array to both, and train again if the "
                "loss was wrong."
            )
    if not all(_same(option, options[0]) for option in options):
        raise ValueError(
            "Several kernel heads fit one output. Pass centers, one array an output."
        )
    return options[0]


def _same(first: Floats, second: Floats) -> bool:
    """Equal but for a trip through float32."""
    return first.shape == second.shape and np.allclose(first, second, rtol=2e-7, atol=0)

"""The Keras layers."""

from kdensity.layers.forking import require_own_threads
from kdensity.layers.head import Head
from kdensity.layers.kernel_head import KernelMixtureHead
from kdensity.layers.mixture_head import MixtureHead
from kdensity.layers.sampler import MixtureSampler

__all__ = [
    "Head",
    "KernelMixtureHead",
    "MixtureHead",
    "MixtureSampler",
    "require_own_threads",
]

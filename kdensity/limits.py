"""The largest sizes that kdensity accepts."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Limits:
    """Each lies well above real use, and stops a slip before it fills the memory.

    Attributes:
        components: In one head: `k`, or the number of kernel centres.
        targets: With diagonal covariance.
        correlated_targets: With full covariance, whose size grows as their square.
        head_outputs: The numbers that a head predicts for one row.
        atoms: In the support of one target.
        units: In one hidden layer of a kernel head or of the estimator.
        layers: In one stack of such hidden layers.
        members: In the estimator's ensemble.
        features: Of a table, once its categories and dates are encoded.
    """

    components: int = 2_000
    targets: int = 10_000
    correlated_targets: int = 200
    head_outputs: int = 2_000_000
    atoms: int = 64
    units: int = 8_192
    layers: int = 64
    members: int = 256
    features: int = 5_000


LIMITS = Limits()

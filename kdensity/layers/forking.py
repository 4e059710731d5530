"""A clear error, where training in a forked process would hang.

A fork copies a back end without the threads that it waits for.
"""

import os

from kdensity.layers.keras_compat import has_started_threads

_has_trained = _has_lost_threads = False


def require_own_threads() -> None:
    """Call this before training."""
    global _has_trained
    if _has_lost_threads:
        raise ValueError(
            "This process was forked after its parent had used Keras, so a fit would "
            "hang. Start workers with multiprocessing.get_context('spawn'), or with "
            "joblib, as n_jobs does."
        )
    _has_trained = True


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = _has_trained or has_started_threads()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_note_fork)

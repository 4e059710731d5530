"""The old names of modules, which pickles of release 0.3.0 hold."""

import importlib
import sys

_MOVED = {
    "core": "support",
    "core.support": "support.support",
    "distribution.solvers.branches": "tracks.format_2",
    "tracks.crossings": "tracks.format_2",
    "tracks.fingerprints": "tracks.format_2",
}


def register_old_modules() -> None:
    """Let `pickle` find each class where it was."""
    for old, new in _MOVED.items():
        sys.modules[f"kdensity.{old}"] = importlib.import_module(f"kdensity.{new}")

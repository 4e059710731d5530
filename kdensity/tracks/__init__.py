"""One label for one curve, across all inputs."""

from kdensity.tracks.tracks import Tracks, TracksError

__all__ = ["Tracks", "TracksError"]

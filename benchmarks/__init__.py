"""Speed and accuracy, each beside a peer. Run one as `python -m benchmarks.NAME`."""

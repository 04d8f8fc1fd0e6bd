"""Timings, each beside its peer's in the same run. `make bench` runs them all."""

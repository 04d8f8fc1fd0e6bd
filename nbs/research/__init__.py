"""The research notebooks, shipped as data for `zhuge lab`."""

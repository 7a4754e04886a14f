"""The Python API. `tools/top_level` gives its names to the package `sonograde`."""

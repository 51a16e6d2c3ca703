"""The `Host` backend: a host directory, with every operation confined beneath it."""

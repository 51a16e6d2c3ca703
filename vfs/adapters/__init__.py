"""Adapters that expose a `FileSystem` through other interfaces.

Each adapter uses only its public methods, and duplicates no path resolution.
"""

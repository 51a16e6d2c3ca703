"""Tests of the `vfs` command. This is a package so that it can have its own `conftest`."""

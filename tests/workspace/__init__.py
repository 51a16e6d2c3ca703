"""Tests of workspaces. This is a package so that it can have its own `conftest`."""

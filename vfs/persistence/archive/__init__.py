"""The tar format of `save` and `load`, which docs/reference/formats.md specifies."""

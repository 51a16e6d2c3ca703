"""The `vfs` command."""

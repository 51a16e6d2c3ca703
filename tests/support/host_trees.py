"""Adds entries to an existing host directory, as its user would."""

import shutil
import tempfile
from pathlib import Path

from vfs.testing import plant_on_host


def add_host_entries(root, tree):
    """Write `tree` into the existing directory `root`, and return `root`."""
    with tempfile.TemporaryDirectory() as directory:
        source = plant_on_host(Path(directory, "tree"), tree)
        return shutil.copytree(source, root, symlinks=True, dirs_exist_ok=True)

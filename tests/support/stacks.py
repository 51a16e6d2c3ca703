"""The backend stacks that tests are parametrized over."""

import pytest

import vfs
from vfs.testing import plant, plant_on_host

MOUNT = "/project"
TIB = 2**40


def make_filesystem(backend, **options):
    """Return a `FileSystem` with `options`, an empty root, and `backend` at the cwd `MOUNT`."""
    return vfs.FileSystem({"/": vfs.Memory(), MOUNT: backend}, cwd=MOUNT, **options)


HOST_STACKS = ["host-openat2", "host-walk"]
OVERLAY_STACKS = ["overlay-memory", "overlay-host", "overlay-into-host"]
STACKS = ["memory", *HOST_STACKS, *OVERLAY_STACKS]


class Stack:
    """A factory for the backend stack `name`, with host directories in `temporary_directory`.

    In an overlay the initial tree is in the lower, so that every change requires a copy-up. For the
    latest stack, `base` is the backend with that tree and `root` is the host directory, if any.
    """

    def __init__(self, name, temporary_directory):
        self.name = name
        self.temporary_directory = temporary_directory
        self.starts_on_host = name in (*HOST_STACKS, "overlay-host")
        self.writes_to_host = name in (*HOST_STACKS, "overlay-into-host")
        self.base = self.root = None
        self.host_directory_count = 0

    def make_backend(self, tree=None, modes=None):
        """Create a stack that contains `tree` with `modes`, and return its outermost backend."""
        if self.starts_on_host:
            self.base = self.make_host(tree or {}, modes)
        else:
            self.base = plant(vfs.Memory(), tree or {}, modes)
        if self.name == "overlay-into-host":
            return vfs.Overlay(self.base, upper=self.make_host({}))
        return vfs.Overlay(self.base) if self.name in OVERLAY_STACKS else self.base

    def make_host(self, tree, modes=None):
        """Return a `Host` over a new directory that contains `tree` with `modes`."""
        self.root = plant_on_host(
            self.temporary_directory / f"box{self.host_directory_count or ''}", tree, modes
        )
        self.host_directory_count += 1
        if self.name == "host-walk":
            return vfs.Host(self.root, confinement="walk")
        backend = vfs.Host(self.root)
        if self.name == "host-openat2" and backend.confinement != "openat2":
            pytest.skip("this system has no openat2")
        return backend

    def make_filesystem(self, tree=None, modes=None, **options):
        """Return a `FileSystem` with `options` over a new stack with `tree` and `modes`."""
        return make_filesystem(self.make_backend(tree, modes), **options)

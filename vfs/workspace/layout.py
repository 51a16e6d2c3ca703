"""The initial files of every run of a definition, and their mount paths."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from posixpath import dirname, join
from threading import Lock
from typing import BinaryIO, Final

import vfs
from vfs._util.paths import include_ancestors
from vfs.changes.annotations import annotate_overlay, get_attachment
from vfs.workspace.captured_resource import CapturedResource
from vfs.workspace.packages import PackagePins
from vfs.workspace.snapshot import decode_snapshot, encode_snapshot
from vfs.workspace.source import Checkout
lazy from vfs.workspace.installer import NODE_MODULES_PATH, install_packages, read_manifests

AGENT_PATH: Final = "/workspace/agent"
REPOSITORY_PATH: Final = "/workspace/repo"
RESOURCES_PATH: Final = f"{AGENT_PATH}/.eigenpal-resources"

SavedOverlay = str | os.PathLike[str] | BinaryIO


class MountLayout:
    """Creates each run's filesystem from `checkout`, `seeds`, `packages` and `captured_resources`.

    `cwd` is the directory that holds the seeds and in which runs start. It is an absolute path
    within `checkout`, or "/" if `checkout` is None.
    """

    def __init__(
        self,
        checkout: Checkout | None,
        cwd: str,
        seeds: Mapping[str, str],
        packages: PackagePins,
        captured_resources: Mapping[str, CapturedResource],
    ) -> None:
        self._checkout = checkout
        self._cwd = cwd
        self._seeds = seeds
        self._captured_resources = captured_resources
        self.packages = packages
        self.overlay_path = AGENT_PATH if checkout is None else REPOSITORY_PATH
        self._package_mounts: dict[str, vfs.Memory] | None = None
        self._install_lock = Lock()

    def create_manifest_view(self) -> vfs.FileSystem:
        """Return a read-only filesystem with only the checkout and the seeds, as defined.

        Manifests are read from it, because a resumed run's guest may have edited its own.
        """
        return vfs.FileSystem({"/": self._lower}, cwd=self._cwd)

    def validate_manifests(self) -> None:
        """Raise `DefinitionError` if a package manifest cannot be installed."""
        read_manifests(self.packages, self.create_manifest_view())

    def create_filesystem(
        self, saved_overlay: SavedOverlay | None = None
    ) -> tuple[vfs.FileSystem, Mapping[str, CapturedResource]]:
        """Return a new filesystem with an overlay at `overlay_path`, and the resources in it.

        If `saved_overlay` is given, the changes and the resources are those that it holds. Raise
        `ConflictError` if a file that it changed differs in this definition.
        """
        snapshot, resources, resource_mounts = self._snapshot, self._captured_resources, None
        if saved_overlay is None:
            overlay = vfs.Overlay(self._lower)
        else:
            overlay = vfs.load(saved_overlay, lower=self._lower)
            # Detect conflicts with a trial commit. If the lower files have changed since the save,
            # the run's patch would revert those changes.
            vfs.commit(
                overlay.fork(),
                into=vfs.Overlay(self._lower),
                include_git=True,
                include_protected=True,
                allow_outside_links=True,
            )
            snapshot = get_attachment(overlay) or snapshot
            if snapshot != self._snapshot:
                resources = decode_snapshot(snapshot)
                resource_mounts = _create_resource_mounts(resources)
        annotate_overlay(overlay, self._seed_paths, snapshot)
        mounts = {"/": self._root.fork(), self.overlay_path: overlay}
        mounts |= self._resource_mounts if resource_mounts is None else resource_mounts
        cwd = self.overlay_path + self._cwd
        # The guest may have renamed its working directory, so fall back to the nearest ancestor.
        while saved_overlay is not None and cwd != self.overlay_path:
            with suppress(vfs.FilesystemError):
                return vfs.FileSystem(mounts, cwd=cwd), resources
            cwd = dirname(cwd)
        return vfs.FileSystem(mounts, cwd=cwd), resources

    def mount_packages(self, fs: vfs.FileSystem) -> None:
        """Mount a private fork of the packages in `fs`. The first call installs them."""
        with self._install_lock:
            if self._package_mounts is None:
                self._package_mounts = install_packages(self.packages, self.create_manifest_view())
        for path, memory in self._package_mounts.items():
            fs.mounts.mount(path, memory.fork())
        if NODE_MODULES_PATH in self._package_mounts:
            # Node searches each ancestor of a script's directory for this name.
            fs.symlink(NODE_MODULES_PATH, "/node_modules")

    @cached_property
    def _lower(self) -> vfs.Backend:
        """The read-only lower layer of every run's overlay: the checkout and the seed files."""
        backend: vfs.Backend = vfs.Memory() if self._checkout is None else self._checkout.backend
        if self._seeds:
            backend = vfs.Overlay(backend)
            vfs.seed(vfs.FileSystem({"/": backend}, cwd=self._cwd), self._seeds)
        # Through the privileged view the seed layer records no baselines, which only a run needs.
        return vfs.ReadOnly(backend.owner())

    @cached_property
    def _root(self) -> vfs.Memory:
        """The backend that each run forks and mounts at "/"."""
        fs = vfs.FileSystem({"/": (root := vfs.Memory())})
        fs.mkdir(AGENT_PATH, recursive=True)
        fs.mkdir("/tmp")
        return root

    @cached_property
    def _resource_mounts(self) -> dict[str, vfs.Backend]:
        """The read-only mount of the resources' files by path, or empty without resources."""
        return _create_resource_mounts(self._captured_resources)

    @cached_property
    def _snapshot(self) -> str:
        """The copy of the resources that is saved with each run's overlay."""
        return encode_snapshot(self._captured_resources)

    @cached_property
    def _seed_paths(self) -> frozenset[str]:
        """The relative paths of the files and directories that the seeds add to the checkout."""
        if self._checkout is None:
            return frozenset()
        paths = {join(self._cwd, path)[1:] for path in self._seeds}
        backend = self._checkout.backend
        candidates = (paths | include_ancestors(paths)) - {""}
        return frozenset(path for path in candidates if backend.lstat_or_none(path) is None)

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self._checkout, self._cwd, self._seeds, self.packages, self._captured_resources
        return MountLayout, arguments


def _create_resource_mounts(resources: Mapping[str, CapturedResource]) -> dict[str, vfs.Backend]:
    """Return the read-only mount of the files of `resources` by path, or {} if there are none."""
    fs = vfs.FileSystem({"/": (memory := vfs.Memory())})
    for alias, captured in resources.items():
        for path, file in captured.files.items():
            fs.mkdir(dirname(f"{alias}/{path}"), recursive=True)
            mode = 0o755 if file.is_executable else 0o644
            fs.write_file(f"{alias}/{path}", file.data, permissions=mode)
    return {RESOURCES_PATH: vfs.ReadOnly(memory)} if resources else {}

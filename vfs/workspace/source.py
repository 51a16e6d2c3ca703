"""The source of a definition's files: one commit of a repository, or host directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import vfs
from vfs.workspace.errors import DefinitionError
from vfs.workspace.resources import normalize_relative_path, validate_path


class Checkout:
    """The commit with the hash `commit` in the repository at the absolute path `repo`.

    A pickle contains only those two strings.
    """

    def __init__(self, repo: str, commit: str) -> None:
        self.repo = repo
        self.commit = commit

    @cached_property
    def backend(self) -> vfs.Backend:
        """The backend with the commit's files, which all runs share."""
        return vfs.Git(self.repo, self.commit)

    def __reduce__(self) -> tuple[object, ...]:
        return Checkout, (self.repo, self.commit)


def make_checkout(repo: str, backend: vfs.Backend) -> Checkout:
    """Return a checkout of `repo` that has the files of `backend` instead of a commit's."""
    checkout = Checkout(repo, "")
    checkout.backend = vfs.ReadOnly(backend)
    return checkout


def pin_commit(repo: object, commit: object) -> Checkout:
    """Resolve the revision `commit` in the repository `repo`, and return its checkout.

    If `repo` is already a checkout, return it. Raise `DefinitionError` if an argument is invalid.
    """
    if isinstance(repo, Checkout):
        return repo
    path = os.path.abspath(validate_path("repo", repo))
    if not isinstance(commit, str) or not commit:
        rule = f"must be the name or the hash of a commit, not {commit!r:.200}"
        raise DefinitionError("commit", rule)
    try:
        backend = vfs.Git(path, commit)
    except vfs.FilesystemError as error:
        raise DefinitionError("repo", str(error)) from None
    except ValueError as error:
        raise DefinitionError("commit", str(error)) from None
    checkout = Checkout(path, backend.commit)
    checkout.backend = backend
    return checkout


@contextmanager
def open_directory(field: str, checkout: Checkout | None, path: object) -> Iterator[vfs.FileSystem]:
    """Yield a filesystem whose working directory is `path` in `checkout`, or on the host if None.

    A `FilesystemError` in the block is raised as a `DefinitionError` for `field`.
    """
    with translate_filesystem_errors(field):
        if checkout is None:
            with vfs.Host(validate_path(field, path)) as host:
                yield vfs.FileSystem({"/": host})
        else:
            relative_path = normalize_relative_path(field, path, "the repository")
            yield vfs.FileSystem({"/": checkout.backend}, cwd="/" + relative_path)


@contextmanager
def translate_filesystem_errors(field: str) -> Iterator[None]:
    """Raise a `FilesystemError` from the block as a `DefinitionError` for `field`."""
    try:
        yield
    except vfs.FilesystemError as error:
        raise DefinitionError(field, str(error)) from None

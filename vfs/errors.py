"""The exception classes. Not compiled, because mypyc cannot subclass `OSError` natively."""

import errno as errno_codes
import io
import os
from typing import ClassVar, NoReturn, Self


class FilesystemError(OSError):
    """The base class of every error that a filesystem call raises.

    `path` is the full virtual path, `reason` is the detail that some messages include, and `code`
    is the symbolic name of `errno`. An `errno` of 0 selects the class's default. A backend leaves
    `path` empty, and the resolver fills it in.
    """

    _errno: ClassVar[int] = errno_codes.EIO
    _message_template: ClassVar[str] = "filesystem error: {reason}{path_suffix}"

    errno: int

    def __init__(self, path: str = "", reason: str = "", errno: int = 0) -> None:
        error_number = errno or self._errno
        super().__init__(error_number, os.strerror(error_number))
        self.filename = path
        self.reason = reason

    @property
    def path(self) -> str:
        """The full virtual path on which the call failed."""
        return str(self.filename)

    @property
    def code(self) -> str:
        """The symbolic name of `errno`, such as "ENOENT"."""
        # On Linux, ENOTSUP and EOPNOTSUPP have the same value.
        return (
            "ENOTSUP"
            if self.errno == errno_codes.ENOTSUP
            else errno_codes.errorcode.get(self.errno, "EIO")
        )

    def __str__(self) -> str:
        path = self.path if len(self.path) <= _MAX_DISPLAY_PATH_LENGTH else self.path[:64] + "..."
        reason = self.reason or str(self.strerror).lower()
        return escape_unprintable(
            self._message_template.format(
                path=path, reason=reason, path_suffix=path and f": {path}"
            )
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.path, self.reason, self.errno), self.__dict__


class NotFoundError(FilesystemError, FileNotFoundError):
    """A path that the call requires does not exist."""

    _errno = errno_codes.ENOENT
    _message_template = "path not found: {path}"


class AlreadyExistsError(FilesystemError, FileExistsError):
    """A path that the call would create already exists."""

    _errno = errno_codes.EEXIST
    _message_template = "path already exists: {path}"


class NotDirectoryError(FilesystemError, NotADirectoryError):
    """The path, or one of its components, must be a directory and is not."""

    _errno = errno_codes.ENOTDIR
    _message_template = "path is not a directory: {path}"


class IsDirectoryError(FilesystemError, IsADirectoryError):
    """The call requires a file, but the path is a directory."""

    _errno = errno_codes.EISDIR
    _message_template = "path is a directory: {path}"


class PermissionDeniedError(FilesystemError, PermissionError):
    """The mode bits (EACCES), a read-only mount (EROFS) or a policy (EPERM) deny the call."""

    _errno = errno_codes.EACCES
    _message_template = "permission denied: {path}"


class PathEscapesAuthorityError(FilesystemError, PermissionError):
    """The path, or a symlink in it, resolves outside the root of the view or the mount."""

    _errno = errno_codes.EACCES
    _message_template = "path escapes authority: {path}"


class CrossBackendRenameError(FilesystemError):
    """The two paths of a rename are in different mounts. The second is `filename2`."""

    _errno = errno_codes.EXDEV
    _message_template = "cannot rename across mounted backends: {path} -> {reason}"

    def __init__(self, path: str = "", reason: str = "", errno: int = 0) -> None:
        super().__init__(path, reason, errno)
        self.filename2 = reason


class UnsupportedError(FilesystemError):
    """The backend does not support the operation or the entry's file type."""

    _errno = errno_codes.ENOTSUP
    _message_template = "operation is unsupported: {reason}{path_suffix}"


class InvalidPathError(FilesystemError):
    """The path is malformed, too long (ENAMETOOLONG), or not valid for the call."""

    _errno = errno_codes.EINVAL
    _message_template = "path is invalid: {reason}{path_suffix}"


class DirectoryNotEmptyError(FilesystemError):
    """A directory that would be removed or replaced has entries."""

    _errno = errno_codes.ENOTEMPTY
    _message_template = "directory is not empty: {path}"


class SymlinkLoopError(FilesystemError):
    """A lookup traversed more than 40 symlinks, or found one that it must not follow."""

    _errno = errno_codes.ELOOP
    _message_template = "too many symbolic links: {path}"


class BusyError(FilesystemError):
    """The path is a mount point, an ancestor of one, or the root of the view."""

    _errno = errno_codes.EBUSY
    _message_template = "path is busy: {path}"


class BadDescriptorError(FilesystemError, io.UnsupportedOperation):
    """The handle is closed, or its open mode does not allow the operation.

    It is also an `io.UnsupportedOperation`, so it matches what `io` raises in either case.
    """

    _errno = errno_codes.EBADF
    _message_template = "bad file descriptor {reason}"


class QuotaExceededError(FilesystemError):
    """The call would exceed a limit on space (ENOSPC), open handles (EMFILE) or size (EFBIG)."""

    _errno = errno_codes.ENOSPC
    _message_template = "limit exceeded: {reason}{path_suffix}"


class UnexpectedError(FilesystemError):
    """The backend failed with an errno that has no specific class."""

    _message_template = "unexpected filesystem error: {reason}{path_suffix}"


class _MultiPathError(FilesystemError):
    """An error about several paths at once. `path` is the first of `paths`."""

    paths: tuple[str, ...] = ()

    @classmethod
    def from_paths(cls, paths: list[str]) -> Self:
        """Return an error of this class that names all of `paths`, which must not be empty."""
        error = cls(paths[0], ", ".join(paths))
        error.paths = tuple(paths)
        return error


class ConflictError(_MultiPathError):
    """`paths` were modified externally after the guest or the diff read them."""

    _errno = errno_codes.ESTALE
    _message_template = "conflict with other changes: {reason}"


class OutsideLinkError(_MultiPathError, PathEscapesAuthorityError):
    """The symlinks at `paths` would point outside the target directory of a commit."""

    _errno = errno_codes.EACCES
    _message_template = "path escapes authority: {reason}"


class ManifestError(ValueError):
    """The file, key or variable at `location` in a manifest is invalid because of `reason`."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(location, reason)
        self.location = location
        self.reason = reason

    def __str__(self) -> str:
        return escape_unprintable(f"{self.location}: {self.reason}")


class CapabilityUnavailableError(RuntimeError):
    """A requested capability is unavailable on this machine or in this run. Nothing was set up."""

    code = "agent_capability_unavailable"


class UnknownEncodingError(ValueError, LookupError):
    """The text encoding is unknown. It is a `ValueError` and, as in `codecs`, a `LookupError`."""


class LinkFound(OSError):  # noqa: N818 - a signal, which no caller of `FileSystem` sees
    """Raised by a backend that found a symlink in a path and changed nothing.

    The only argument is the symlink's path in the backend. The resolver follows the symlink and
    retries the call.
    """


_MAX_DISPLAY_PATH_LENGTH = 4096

_ERROR_CLASS_BY_ERRNO: dict[int, type[FilesystemError]] = {
    errno_codes.ENOENT: NotFoundError,
    errno_codes.EEXIST: AlreadyExistsError,
    errno_codes.ENOTDIR: NotDirectoryError,
    errno_codes.EISDIR: IsDirectoryError,
    errno_codes.ENOTEMPTY: DirectoryNotEmptyError,
    errno_codes.ELOOP: SymlinkLoopError,
    errno_codes.EBUSY: BusyError,
    errno_codes.EBADF: BadDescriptorError,
    **dict.fromkeys(
        [errno_codes.EACCES, errno_codes.EPERM, errno_codes.EROFS], PermissionDeniedError
    ),
    **dict.fromkeys([errno_codes.ENOTSUP, errno_codes.EOPNOTSUPP], UnsupportedError),
    **dict.fromkeys([errno_codes.EINVAL, errno_codes.ENAMETOOLONG], InvalidPathError),
    **dict.fromkeys(
        [
            errno_codes.ENOSPC,
            errno_codes.EDQUOT,
            errno_codes.EMFILE,
            errno_codes.ENFILE,
            errno_codes.EFBIG,
        ],
        QuotaExceededError,
    ),
}


def escape_unprintable(text: str) -> str:
    """Return `text` with each unprintable character escaped, for terminals and logs."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def make_os_error(error_number: int) -> OSError:
    """Return a plain `OSError` for the errno `error_number`, as a backend raises it."""
    return OSError(error_number, os.strerror(error_number))


def raise_typed(error: OSError, path: str) -> NoReturn:
    """Raise the backend's `error` as a `FilesystemError` that names `path`.

    If `path` is empty, a `FilesystemError` keeps its own path. Of a plain `OSError`, only the errno
    is kept. No exception is chained, because its message may contain a host path.
    """
    if isinstance(error, FilesystemError):
        typed_error = type(error)(path or error.path, error.reason, error.errno)
        if isinstance(error, _MultiPathError) and isinstance(typed_error, _MultiPathError):
            typed_error.paths = error.paths
    else:
        error_number = error.errno or errno_codes.EIO
        typed_error = _ERROR_CLASS_BY_ERRNO.get(error_number, UnexpectedError)(
            path, "", error_number
        )
    try:
        raise typed_error
    finally:
        typed_error.__context__ = None
        del typed_error  # breaks the reference cycle between the traceback and this frame

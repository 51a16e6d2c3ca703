"""The error classes: their bases, codes and messages, and that none reveals a host path."""

import copy
import errno
import os
import pickle
import traceback

import pytest
from support.calls import CALLS
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, plant_on_host

TREE = {
    "existing_file": b"existing_file",
    "dir/file": b"text",
    "locked/file": b"text",
    "secret": b"secret",
    "loop": Symlink("loop"),
    "out": Symlink("../box-2"),
}
MODES = {"locked": 0o555, "secret": 0}


def use_closed_handle(fs):
    """Read from a closed handle of `fs`."""
    with fs.open("existing_file", "rb") as handle:
        pass
    handle.read()


# For each class: a function that raises it, and its builtin base, code, path and message prefix.
ERRORS = {
    vfs.NotFoundError: (
        lambda fs: fs.stat("dir/missing"),
        (FileNotFoundError, "ENOENT", "/project/dir/missing", "path not found: {}"),
    ),
    vfs.AlreadyExistsError: (
        lambda fs: fs.mkdir("dir"),
        (FileExistsError, "EEXIST", "/project/dir", "path already exists: {}"),
    ),
    vfs.NotDirectoryError: (
        lambda fs: fs.stat("existing_file/x"),
        (NotADirectoryError, "ENOTDIR", "/project/existing_file/x", "path is not a directory: {}"),
    ),
    vfs.IsDirectoryError: (
        lambda fs: fs.read_file("dir"),
        (IsADirectoryError, "EISDIR", "/project/dir", "path is a directory: {}"),
    ),
    vfs.PermissionDeniedError: (
        lambda fs: fs.read_file("secret"),
        (PermissionError, "EACCES", "/project/secret", "permission denied: {}"),
    ),
    vfs.PathEscapesAuthorityError: (
        lambda fs: fs.stat("out/x"),
        (PermissionError, "EACCES", "/project/out/x", "path escapes authority: {}"),
    ),
    vfs.CrossBackendRenameError: (
        lambda fs: fs.rename("existing_file", "/new"),
        (
            OSError,
            "EXDEV",
            "/project/existing_file",
            "cannot rename across mounted backends: {} -> /new",
        ),
    ),
    vfs.InvalidPathError: (
        lambda fs: fs.readlink("existing_file"),
        (OSError, "EINVAL", "/project/existing_file", "path is invalid: "),
    ),
    vfs.DirectoryNotEmptyError: (
        lambda fs: fs.rmdir("dir"),
        (OSError, "ENOTEMPTY", "/project/dir", "directory is not empty: {}"),
    ),
    vfs.SymlinkLoopError: (
        lambda fs: fs.stat("loop"),
        (OSError, "ELOOP", "/project/loop", "too many symbolic links: {}"),
    ),
    vfs.BusyError: (
        lambda fs: fs.rmdir(MOUNT),
        (OSError, "EBUSY", "/project", "path is busy: {}"),
    ),
    vfs.BadDescriptorError: (
        use_closed_handle,
        (OSError, "EBADF", "/project/existing_file", "bad file descriptor 3"),
    ),
    vfs.QuotaExceededError: (
        lambda fs: fs.read_file("existing_file"),
        (OSError, "EFBIG", "/project/existing_file", "limit exceeded: "),
    ),
}


def check_error(error, base, code, path, message):
    """Assert that `error` and its copies have `base`, `code`, `path` and the `message` prefix."""
    assert isinstance(error, vfs.FilesystemError)
    assert isinstance(error, base)
    for error_copy in (error, pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert type(error_copy) is type(error)
        assert (error_copy.errno, error_copy.code) == (getattr(errno, code), code)
        assert error_copy.path == error_copy.filename == path
        assert str(error_copy) == str(error)
    assert str(error).startswith(message.format(path))


@pytest.mark.parametrize("error_class", ERRORS, ids=lambda error_class: error_class.__name__)
def test_error_has_expected_base_code_path_and_message(stack, error_class):
    trigger_error, expected = ERRORS[error_class]
    with pytest.raises(error_class) as caught:
        trigger_error(stack.make_filesystem(TREE, MODES, max_read_bytes=4))
    assert type(caught.value) is error_class
    check_error(caught.value, *expected)


def test_reading_a_fifo_raises_unsupported_error(host):
    fs = host.make_filesystem()
    os.mkfifo(host.root / "pipe")
    with pytest.raises(vfs.UnsupportedError) as caught:
        fs.read_file("pipe")
    check_error(caught.value, OSError, "ENOTSUP", "/project/pipe", "operation is unsupported: ")


def test_no_error_class_is_a_subclass_of_another():
    error_classes = [*ERRORS, vfs.UnsupportedError, vfs.UnexpectedError]
    assert all(issubclass(error_class, vfs.FilesystemError) for error_class in error_classes)
    assert [
        (a, b) for a in error_classes for b in error_classes if a is not b and issubclass(a, b)
    ] == []


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("./dir//missing", "/project/dir/missing"),
        ("//project/./missing", "/project/missing"),
        ("dir/../missing", "/project/dir/../missing"),
        ("link/missing", "/project/link/missing"),
    ],
)
def test_error_path_is_the_argument_made_absolute(stack, path, expected_path):
    with pytest.raises(vfs.NotFoundError) as caught:
        stack.make_filesystem({"dir": DIR, "link": Symlink("dir")}).read_file(path)
    assert caught.value.path == expected_path


@pytest.mark.parametrize("call", ["rename", "copy_file"])
def test_two_path_call_reports_the_failing_path(stack, call):
    run = getattr(stack.make_filesystem(TREE), call)
    for paths, failing_path in (
        (("missing", "new"), "missing"),
        (("existing_file", "gone/new"), "gone/new"),
    ):
        with pytest.raises(vfs.NotFoundError) as caught:
            run(*paths)
        assert caught.value.path == f"{MOUNT}/{failing_path}"


@pytest.mark.parametrize("name", ["a\nb", "\x1b[2J", "a\x7f", "a\x9b", "a\0", "a\udcff"], ids=ascii)
def test_messages_escape_control_characters(name):
    fs = make_filesystem(vfs.Memory())
    fs.write_file("/file", b"")
    for call in (fs.stat, vfs.check_seed_path, lambda path: fs.rename("/file", path)):
        with pytest.raises(vfs.FilesystemError) as caught:
            call(name)
        assert str(caught.value).isprintable()


def test_only_the_message_is_escaped():
    with pytest.raises(vfs.NotFoundError) as caught:
        vfs.FileSystem().stat("caf\u00e9\n")
    assert caught.value.path == "/caf\u00e9\n"
    assert "/caf\u00e9" in str(caught.value)


def collect_error_text(error):
    """Return all text that can be read from `error` and the exceptions chained to it."""
    texts = [*traceback.format_exception_only(error), repr(pickle.dumps(error))]
    stack = [error]
    while stack:
        exception = stack.pop()
        attribute_values = [
            getattr(exception, name, None) for name in dir(exception) if not name.startswith("__")
        ]
        texts += [str(exception), repr(exception), repr(attribute_values)]
        stack += filter(None, {exception.__cause__, exception.__context__})
    return "\n".join(texts)


@pytest.mark.parametrize(
    "path",
    [
        *["missing/x", "existing_file/x", "dir", "dir/file", "secret", "locked/new", "locked/file"],
        *["loop", "out/x", "far", "far/x", "near", "pipe", ".", "/x"],
        pytest.param("n" * 256, id="long"),
    ],
)
def test_no_error_reveals_a_host_path(host_backed_stack, canary, path):
    symlinks = {
        "far": Symlink(str(canary.path)),
        "near": Symlink(str(host_backed_stack.temporary_directory / "box/gone/x")),
    }
    fs = host_backed_stack.make_filesystem({**TREE, **symlinks}, MODES)
    os.mkfifo(host_backed_stack.root / "pipe")
    errors = []
    for call in CALLS.values():
        try:
            call.run(fs, path)
        except vfs.FilesystemError as error:
            errors.append(error)
    assert errors
    for error in errors:
        assert host_backed_stack.temporary_directory.name not in collect_error_text(error)
        assert error.path.startswith("/")


def test_host_constructor_reports_the_invalid_root(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"file": b""})
    for name, error_class in (("missing", vfs.NotFoundError), ("file", vfs.NotDirectoryError)):
        with pytest.raises(error_class) as caught:
            vfs.Host(root / name)
        assert str(root / name) in str(caught.value)

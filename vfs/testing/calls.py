"""Method calls represented as values, and Hypothesis strategies that generate them."""

from collections.abc import Mapping, Sequence
from errno import errorcode
from random import Random
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from typing import Any, Final

import attrs
from hypothesis import strategies as st

import vfs
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from vfs.testing.strategies import NAMES

# The absolute paths of a tree, with "" for the root, optionally mapped to their modes.
type ExistingPaths = Sequence[str] | Mapping[str, int]

# "*" is replaced with an existing path, and "{}" with a random path.
_TEMPLATES: Final = ["*", "*/", "*/.", "*/..", "*/../a", "*/a", "*/a/b", "*/{}", "{}"]


@attrs.frozen
class DerivedPath:
    """A path that is derived from an existing one when the call runs.

    Most purely random paths do not exist, so calls on them would only test ENOENT. `index` selects
    the existing path, which replaces `*` in `template`. `file_type` is the preferred `S_IFMT` value
    of that path, or 0 for any type.
    """

    index: int
    template: str
    file_type: int = 0

    def resolve_path(self, existing_paths: ExistingPaths) -> str:
        """Return `template` with `*` replaced by one of `existing_paths`.

        If `existing_paths` maps paths to modes, prefer a path whose type is `file_type`.
        """
        modes = existing_paths if isinstance(existing_paths, Mapping) else {}
        matching_paths = [path for path in modes if S_IFMT(modes[path]) == self.file_type]
        candidates = matching_paths or list(existing_paths)
        return self.template.replace("*", candidates[~(self.index % len(candidates))]) or "/"


@attrs.frozen
class Call:
    """A call of the method `name`, such as "rename" or "raw.symlink".

    `arguments` holds the positional arguments, and `options` the keyword arguments as pairs.
    """

    name: str
    arguments: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    def resolve_paths(self, existing_paths: ExistingPaths) -> Call:
        """Return a copy with each `DerivedPath` argument resolved against `existing_paths`."""
        arguments = tuple(
            argument.resolve_path(existing_paths) if isinstance(argument, DerivedPath) else argument
            for argument in self.arguments
        )
        return attrs.evolve(self, arguments=arguments)

    def invoke_method(self, target: object) -> Any:
        """Call the method on `target` and return its result. Convert that of `walk` to a list."""
        method: Any = target
        for attribute_name in self.name.split("."):
            method = getattr(method, attribute_name)
        result = method(*self.arguments, **dict(self.options))
        return list(result) if self.name == "walk" else result

    def capture_result(self, target: object) -> Any:
        """Call the method on `target`, and return its result or the `OSError` that it raises."""
        try:
            return self.invoke_method(target)
        except OSError as error:
            return error

    def __repr__(self) -> str:
        positional = [_format_argument(argument) for argument in self.arguments]
        keywords = [f"{name}={value!r}" for name, value in self.options]
        return f"{self.name}({', '.join(positional + keywords)})"


def _format_argument(value: object) -> str:
    """Return `repr(value)`, with long `bytes` abbreviated as a repeated 3-byte pattern."""
    if isinstance(value, bytes) and len(value) > 30:
        return f"{value[:3]!r} * {len(value) // 3}"
    return repr(value)


class _ArgumentGenerator:
    """A generator of the arguments of one call, determined by `seed`.

    Hypothesis favours simple and repeated values, with which few calls succeed and a tree hardly
    changes. It therefore draws only the seed, and shrinks a sequence by removing calls.
    """

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def choose_value[T](self, *values: T) -> T:
        """Return one of `values`, each with the same probability."""
        return self._random.choice(values)

    def draw_boolean(self, probability: float = 0.5) -> bool:
        """Return True with the given `probability`."""
        return self._random.random() < probability

    def draw_random_path(self) -> str:
        """Return a path of 1 to 4 components, which may be `.`, `..` or empty."""
        components = [*NAMES, *["..", "..", ".", ""] * 8]
        return "/".join(self._random.choices(components, k=self.choose_value(1, 1, 2, 2, 3, 4)))

    def draw_path(self, *file_types: int, allow_new: bool = False) -> DerivedPath:
        """Return a path that usually lets a call succeed, and is an edge case one time in four.

        The usual path is an existing entry of one of `file_types` or, with `allow_new`, a random
        name in an existing directory.
        """
        index = self._random.randrange(5040)
        if self.draw_boolean(0.25):
            template = self.choose_value(*_TEMPLATES).format(self.draw_random_path())
            return DerivedPath(index, template, self.choose_value(0, S_IFLNK))
        if allow_new and not (file_types and self.draw_boolean()):
            return DerivedPath(index, f"*/{self.choose_value(*NAMES)}", S_IFDIR)
        return DerivedPath(index, "*", self.choose_value(*file_types))

    def draw_data(self) -> bytes:
        """Return file content of up to 90,000 bytes."""
        pattern = self.choose_value(b"", b"a\n", self._random.randbytes(3))
        return pattern * self.choose_value(1, 1, 1, 2, 400, 30000)

    def draw_size(self) -> int:
        """Return a size or an offset, often one at a 64 KiB boundary."""
        return self.choose_value(0, 1, 2, 5, 1100, 65535, 65536, 65537, 140000)

    def draw_mode(self) -> int:
        """Return permission bits, which lack an owner permission half of the time."""
        if self.draw_boolean():
            return self.choose_value(0o755, 0o700, 0o777)
        return self._random.choice(range(0, 0o700, 0o100))

    def draw_optional_mode(self) -> int | None:
        """Return permission bits with probability 0.3, and otherwise None."""
        return self.draw_mode() if self.draw_boolean(0.3) else None


def _make_call(name: str, *arguments: object, **options: object) -> Call:
    """Return a `Call` of the method `name` with `arguments` and `options`."""
    return Call(name, arguments, tuple(options.items()))


def make_read_call(seed: int) -> Call:
    """Return the read-only `FileSystem` call that `seed` determines."""
    generator = _ArgumentGenerator(seed)
    choose_value, draw_path = generator.choose_value, generator.draw_path
    return choose_value(
        _make_call(choose_value("stat", "lstat", "exists"), draw_path(0)),
        _make_call(choose_value("readlink", "raw.readlink"), draw_path(S_IFLNK)),
        _make_call("read_file", draw_path(S_IFREG, S_IFLNK)),
        _make_call("access", draw_path(0), choose_value(*range(8))),
        _make_call("readdir", draw_path(S_IFDIR, S_IFLNK), recursive=generator.draw_boolean()),
        _make_call("walk", draw_path(S_IFDIR)),
    )


def make_write_call(seed: int) -> Call:
    """Return the mutating `FileSystem` call that `seed` determines."""
    generator = _ArgumentGenerator(seed)
    choose_value, draw_path = generator.choose_value, generator.draw_path
    draw_boolean = generator.draw_boolean
    path, new_path, file_path = draw_path(0), draw_path(allow_new=True), draw_path(S_IFREG)
    directory = draw_path(S_IFDIR)
    destination = draw_path(S_IFREG, S_IFREG, S_IFLNK, allow_new=True)
    data, mode = generator.draw_data(), generator.draw_optional_mode()
    exclusive = draw_boolean(0.15)
    time_ns = choose_value(*range(1, 10)) * 10**9
    return choose_value(
        _make_call("write_file", destination, data, permissions=mode, exclusive=exclusive),
        _make_call("append_file", destination, data),
        _make_call("truncate", file_path, generator.draw_size()),
        _make_call("copy_file", file_path, destination, exclusive=exclusive),
        _make_call("mkdir", new_path, recursive=draw_boolean(), mode=mode),
        _make_call("mkdtemp" if draw_boolean(0.3) else "mkdir", new_path),
        _make_call("rm", path, recursive=draw_boolean(), force=draw_boolean()),
        _make_call("rmdir", directory),
        _make_call("unlink", draw_path(S_IFREG, S_IFLNK)),
        _make_call("rename", path, new_path),
        _make_call("rename", directory, draw_path(S_IFDIR, allow_new=True)),
        _make_call("rename", path, draw_path(0)),
        _make_call("symlink", path, new_path),
        _make_call("raw.symlink", generator.draw_random_path().lstrip("/") or ".", new_path),
        _make_call("chmod", path, generator.draw_mode()),
        _make_call(choose_value("chown", "lchown"), path, -1, -1)
        if draw_boolean(0.3)
        else _make_call("raw.set_times", path, time_ns, time_ns, follow=draw_boolean()),
    )


def make_open_call(seed: int) -> Call:
    """Return the `FileSystem.open` call, with numeric flags, that `seed` determines."""
    generator = _ArgumentGenerator(seed)
    flags = (
        generator.choose_value(O_RDONLY, O_RDONLY, O_RDWR, O_RDWR, O_WRONLY)
        | generator.choose_value(0, 0, O_CREAT, O_CREAT, O_CREAT, O_CREAT | O_EXCL)
        | generator.choose_value(0, 0, 0, O_TRUNC, O_APPEND, O_NOFOLLOW)
    )
    path = generator.draw_path(S_IFREG, allow_new=generator.draw_boolean())
    return _make_call("open", path, flags, permissions=generator.draw_optional_mode())


def make_handle_call(seed: int) -> Call:
    """Return the `FileHandle` call that `seed` determines."""
    generator = _ArgumentGenerator(seed)
    choose_value, draw_size = generator.choose_value, generator.draw_size
    return choose_value(
        _make_call("read", choose_value(draw_size(), -1)),
        _make_call("pread", draw_size(), draw_size()),
        _make_call("write", generator.draw_data()),
        _make_call("pwrite", generator.draw_data(), draw_size()),
        _make_call("seek", choose_value(draw_size(), 0, -1), choose_value(0, 0, 1, 2)),
        _make_call("truncate", draw_size()),
        _make_call("chmod", generator.draw_mode()),
        _make_call("stat"),
        _make_call(choose_value("readline", "readline", "sync", "close")),
    )


# Strategies have plural nouns as names, which is the convention of Hypothesis.


def seeds() -> st.SearchStrategy[int]:
    """Return a strategy for evenly distributed 48-bit seeds."""
    return st.binary(min_size=6, max_size=6).map(int.from_bytes)


def read_calls() -> st.SearchStrategy[Call]:
    """Return a strategy for read-only `FileSystem` calls."""
    return seeds().map(make_read_call)


def write_calls() -> st.SearchStrategy[Call]:
    """Return a strategy for mutating `FileSystem` calls."""
    return seeds().map(make_write_call)


def open_calls() -> st.SearchStrategy[Call]:
    """Return a strategy for `FileSystem.open` calls with numeric flags."""
    return seeds().map(make_open_call)


def handle_calls() -> st.SearchStrategy[Call]:
    """Return a strategy for `FileHandle` calls."""
    return seeds().map(make_handle_call)


def derived_paths() -> st.SearchStrategy[DerivedPath]:
    """Return a strategy for existing paths, their children and siblings, and edge-case paths."""
    return seeds().map(lambda seed: _ArgumentGenerator(seed).draw_path(0, S_IFLNK, allow_new=True))


def get_error_name(result: object) -> str | None:
    """Return the errno name of `result` if it is an `OSError`, and otherwise None.

    Return "escape" for `PathEscapesAuthorityError`, to distinguish it from other errors.
    """
    if isinstance(result, vfs.PathEscapesAuthorityError):
        return "escape"
    return errorcode[result.errno or 0] if isinstance(result, OSError) else None

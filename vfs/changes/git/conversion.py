"""Converting between the content of a blob and that of its file in a checkout.

Git does the conversion, so `text`, `eol`, `core.autocrlf`, `ident` and `working-tree-encoding`
apply. A path with a `filter` is never converted, because that would run a program.
"""

import os
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Final, final

from vfs._util.paths import encode_path
from vfs.changes.git.command import GitError, join_records, split_records
from vfs.changes.git.location import Repository
from vfs.changes.git.repository import group_by_repository
from vfs.core.backend import Backend

_ATTRIBUTES: Final = ("text", "crlf", "eol", "ident", "working-tree-encoding")


@final
class CheckoutConverter:
    """Converts the content of those `paths` in the backend `checkout` that Git converts.

    The attribute `paths` has these. It is empty without a repository or the `git` program.
    """

    def __init__(self, checkout: Backend, paths: list[str]) -> None:
        # `git cat-file --batch` cannot parse the other paths.
        paths = [path for path in paths if path.strip() == path and "\n" not in path]
        self._groups: Final = [
            (repository, {names[name]: name for name in _list_converted(repository, list(names))})
            for repository, names in group_by_repository(checkout, paths)
        ]
        self.paths: Final = {path for _, names in self._groups for path in names}

    def convert_to_blobs(self, contents: dict[str, bytes]) -> dict[str, bytes]:
        """Return what Git would store for the checkout's files at the keys of `contents`."""
        return self._convert_contents(contents, False)

    def convert_to_checkout(self, contents: dict[str, bytes]) -> dict[str, bytes]:
        """Return what Git would check out for the blobs `contents`, by path."""
        return self._convert_contents(contents, True)

    def _convert_contents(self, contents: dict[str, bytes], to_checkout: bool) -> dict[str, bytes]:
        """Convert `contents`, by path, to the checkout's form if `to_checkout`, or else from it."""
        results: dict[str, bytes] = {}
        for repository, names in self._groups:
            if paths := [path for path in contents if path in names]:
                files = {names[path]: contents[path] for path in paths}
                results.update(
                    zip(paths, _convert_files(repository, files, to_checkout), strict=True)
                )
        return results


def _list_converted(repository: Repository, names: list[str]) -> list[str]:
    """Return those paths in `names` that `repository` may convert without a filter."""
    try:
        autocrlf = repository.run("config", "core.autocrlf", success_codes=(0, 1))
        output = repository.run(
            "check-attr", "-z", "--stdin", "filter", *_ATTRIBUTES, stdin=join_records(names)
        )
    except GitError:
        return []
    fields = split_records(output)
    values = dict(zip(zip(fields[::3], fields[1::3], strict=True), fields[2::3], strict=True))
    return [
        name
        for name in names
        if values[name, "filter"] in ("unspecified", "unset")
        and (
            autocrlf.strip() not in (b"", b"false")
            or any(values[name, key] not in ("unspecified", "unset") for key in _ATTRIBUTES)
        )
    ]


def _convert_files(
    repository: Repository, files: dict[str, bytes], to_checkout: bool
) -> list[bytes]:
    """Return the converted content of `files`, which are keyed by their paths in `repository`.

    With `to_checkout` they are blobs. Otherwise Git reads them from the working tree. The objects
    are written to a temporary directory, so the repository does not change.
    """
    with TemporaryDirectory(prefix="vfs-convert-") as directory:
        os.mkdir(f"{directory}/objects")
        variables = {"GIT_OBJECT_DIRECTORY": f"{directory}/objects"}
        sources = list(files)
        if to_checkout:
            sources = [f"{directory}/{index}" for index in range(len(files))]
            for source, content in zip(sources, files.values(), strict=True):
                Path(source).write_bytes(content)
        output = repository.run(
            *("-c", "core.safecrlf=false", "hash-object", "-w", "--stdin-paths"),
            "--no-filters" if to_checkout else "--filters",
            stdin=join_records([_quote_path(source) for source in sources], "\n"),
            variables=variables,
        )
        requests = split_records(output, "\n")
        if to_checkout:
            requests = [" ".join(request) for request in zip(requests, files, strict=True)]
        # Git reports the size before the conversion, so a random header separates the results.
        separator = token_hex(16)
        output = repository.run(
            *("cat-file", f"--batch={separator}", *(["--filters"] if to_checkout else [])),
            stdin=join_records(requests, "\n"),
            variables=variables,
        )
    return [record[:-1] for record in output.split(f"{separator}\n".encode())[1:]]


def _quote_path(path: str) -> str:
    """Return `path` as a C string literal in which every byte is escaped."""
    return '"' + "".join(f"\\{byte:03o}" for byte in encode_path(path)) + '"'

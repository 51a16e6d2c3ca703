"""Reading `requirements.txt`, and the files that it includes, from a definition's files.

The libraries for this format open included files on the host, so only each requirement's syntax is
left to `packaging`. pip has network access, so no line may select a source or code to run.
"""

import re
import shlex
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from posixpath import dirname
from typing import Final

import attrs
from packaging.requirements import InvalidRequirement, Requirement

import vfs
from vfs._util.paths import normalize_path
from vfs.workspace.captured_resource import decode_definition_file
from vfs.workspace.errors import DefinitionError

MAX_INCLUDED_FILES: Final = 128

_FIELD: Final = "packages.python"
_SOURCE_RULE: Final = (
    "a line may give a name, versions and hashes, but no other option, path or URL"
)
_INCLUDE_PATTERN: Final = re.compile(r"(-r|-c|--requirement[= ]|--constraint[= ])\s*(.+)")
# These restate what installation does anyway. The operator's index stands in for PyPI.
_REDUNDANT_OPTION_PATTERN: Final = re.compile(
    r"--require-hashes|--prefer-binary|--only-binary[= ]\s*\S+"
    r"|(-i|--index-url[= ])\s*https://pypi(\.python)?\.org/simple/?"
)
_HASH_PATTERN: Final = re.compile(r"\s+--hash(?:=|\s+)(sha(?:256|384|512):[0-9A-Fa-f]+)(?!\S)")
# pip parses the text again. It must not find an option, a variable, a line break or a path in it.
_SAFE_REQUIREMENT_PATTERN: Final = re.compile(r"""(?!.* -)[\w .,;<>=!~*+\[\]()'"-]+""", re.ASCII)


@attrs.frozen
class RequirementLine:
    """The `requirement` at `location`, with its `hashes`. `is_constraint` is true under `-c`."""

    requirement: Requirement
    hashes: tuple[str, ...]
    is_constraint: bool
    location: str

    def format_with_hashes(self) -> str:
        """Return this line as a requirements file has it."""
        return " --hash=".join([str(self.requirement), *self.hashes])


class RequirementsFile:
    """The `lines` of `requirements.txt` in the working directory of `fs`, and of its includes.

    `errors` describes each line that cannot be installed, and `allows_prereleases` is true if a
    file has the option `--pre`.
    """

    def __init__(self, fs: vfs.FileSystem) -> None:
        self.lines: list[RequirementLine] = []
        self.errors: list[DefinitionError] = []
        self.allows_prereleases = False
        self._fs = fs
        self._included_files: set[tuple[str, bool]] = set()
        if fs.exists("requirements.txt"):
            self._read_file(f"{fs.cwd}/requirements.txt".lstrip("/"), False)

    def check_errors(self) -> None:
        """Raise the first of `errors`, if there is one."""
        if self.errors:
            raise self.errors[0]

    def _read_file(self, path: str, is_constraint: bool) -> None:
        """Add the lines of the relative `path`, as constraints if `is_constraint` is true."""
        self._included_files.add((path, is_constraint))
        data = self._fs.read_file("/" + path)
        if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as PowerShell redirects `pip freeze`
            data = data.decode("utf-16", "replace").encode()
        leading_line_count = data[: len(data) - len(data.lstrip())].count(b"\n")
        text = "\n" * leading_line_count + decode_definition_file(_FIELD, path, data)
        for line_number, line in _iter_logical_lines(text):
            location = f"{path}, line {line_number}"
            try:
                if match := _INCLUDE_PATTERN.fullmatch(line):
                    self._include_file(dirname(path), match[2], match[1].lstrip("-")[0] == "c")
                elif line == "--pre":
                    self.allows_prereleases = True
                elif not _REDUNDANT_OPTION_PATTERN.fullmatch(line):
                    self._add_requirement(line, is_constraint, location)
            except (ValueError, vfs.FilesystemError) as error:
                reason = error.rule if isinstance(error, DefinitionError) else error
                self.errors.append(DefinitionError(_FIELD, f"{location}: {reason}: {line:.200}"))

    def _include_file(self, directory: str, argument: str, is_constraint: bool) -> None:
        """Read the file that the option's `argument` names in `directory`, unless it was read."""
        name = " ".join(shlex.split(argument))
        path = normalize_path(f"{directory}/{name}".lstrip("/"))
        if path is None or name.startswith("/") or re.match(r"\w+:", name):
            raise ValueError("an included file may be in the checkout, but no other path or URL")
        if (path, is_constraint) not in self._included_files:
            if len(self._included_files) == MAX_INCLUDED_FILES:
                raise ValueError(f"at most {MAX_INCLUDED_FILES} requirements files are read")
            self._read_file(path, is_constraint)

    def _add_requirement(self, line: str, is_constraint: bool, location: str) -> None:
        """Add the requirement in `line`, which is at `location`, or raise `ValueError`."""
        text = _HASH_PATTERN.sub("", line)
        if re.search(r"(^|\s)-|^[./~]|^[^;@]*[/\\]", text):
            raise ValueError(_SOURCE_RULE)
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            if re.match(r"[^<>=!~;]*=[^=<>]", text):
                raise ValueError("'=' is not a version operator; use '=='") from None
            raise ValueError(f"invalid requirement ({str(error).splitlines()[0]})") from None
        except RecursionError:
            raise ValueError("the marker is nested too deeply") from None
        hashes = tuple(_HASH_PATTERN.findall(line))
        self.lines.append(RequirementLine(requirement, hashes, is_constraint, location))
        if requirement.url or not _SAFE_REQUIREMENT_PATTERN.fullmatch(str(requirement)):
            raise ValueError(_SOURCE_RULE)


def _iter_logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the content of each line of `text` that is not blank or a comment.

    Continuation lines are joined as pip joins them.
    """
    parts: list[str] = []
    for line_number, line in enumerate([*text.splitlines(), ""], 1):
        is_comment = line.lstrip().startswith("#")
        parts.append(" " if is_comment else line.removesuffix("\\"))
        if is_comment or not line.endswith("\\"):
            if content := re.sub(r"\s#.*", "", "".join(parts)).strip():
                yield line_number - len(parts) + 1, content
            parts = []

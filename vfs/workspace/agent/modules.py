"""Resolving and loading the modules that an agent's TypeScript definition imports."""

import json
import re
from importlib.resources import files
from posixpath import basename, dirname, join, splitext
from typing import Final

import vfs
from vfs._util.paths import normalize_path
from vfs.adapters.typescript import SourceError
from vfs.adapters.typescript.component import TypeStripper
from vfs.workspace.capture import CaptureQuota
from vfs.workspace.errors import DefinitionError

LIBRARY_MODULE: Final = "@eigenpal/automations"
ENTRY_SPECIFIER: Final = "vfs:entry"

_PLACEHOLDER_MODULE: Final = "vfs:placeholders"
_SCHEMA_PACKAGE_PATTERN: Final = re.compile(r"zod(/[\w/-]+)?")
_IDENTIFIER_PATTERN: Final = re.compile(r"[A-Za-z_$][\w$]*", re.ASCII)
_CODE_SUFFIXES: Final = (".ts", ".mts", ".js", ".mjs")
_MAX_SYMLINKS: Final = 40
# Appended to each `resource.ts`, to associate its default export with its path.
_REGISTRATION_SOURCE: Final = f"""
;import * as __resourceExports from "./resource.ts";
import {{ __registerResource }} from "{LIBRARY_MODULE}";
__registerResource(__resourceExports.default, %s);
"""


class AgentModules:
    """The module at the relative `entry_path` in `fs`, and the modules that it imports.

    The name of a module in `fs` is its absolute path without symlinks.
    """

    def __init__(self, fs: vfs.FileSystem, entry_path: str) -> None:
        self._fs = fs
        self._sources: dict[str, bytes] = {}
        self._identifiers: set[str] = set()
        self._quota = CaptureQuota([])
        try:
            self.entry_name = self._resolve_symlinks("/" + entry_path)
        except vfs.FilesystemError as error:
            raise DefinitionError("path", str(error), entry_path) from None

    def import_module(
        self, strip_types: TypeStripper, importer: str, specifier: str
    ) -> tuple[str, bytes]:
        """Return the name and the JavaScript of the module that `importer` calls `specifier`.

        `strip_types` converts TypeScript. Raise `DefinitionError` if the import is invalid.
        """
        if specifier == LIBRARY_MODULE:
            return specifier, files(__package__).joinpath("automations.js").read_bytes()
        if specifier == _PLACEHOLDER_MODULE or _SCHEMA_PACKAGE_PATTERN.fullmatch(specifier):
            return _PLACEHOLDER_MODULE, self._build_placeholder_module()
        importer = importer if importer in self._sources else self.entry_name
        try:
            if specifier == ENTRY_SPECIFIER:
                name = self.entry_name
            else:
                name = self._resolve_specifier(importer, specifier)
            if name not in self._sources:
                self._quota.charge_file("import", name[1:], self._fs.stat(name).size)
                self._sources[name] = self._compile_module(strip_types, name)
        except vfs.FilesystemError as error:
            raise DefinitionError("import", f"{specifier!r:.200}: {error}", importer[1:]) from None
        except DefinitionError as error:
            raise DefinitionError(error.field, error.rule, error.file or importer[1:]) from None
        return name, self._sources[name]

    def find_file(self, text: str) -> str:
        """Return the relative path of the first module that `text` names, or else of the entry.

        `text` is a stack trace or an error message from the engine.
        """
        names = "|".join(map(re.escape, self._sources))
        match = re.search(rf"[ ('](?P<name>{names})[:']", text)
        return ((match and match["name"]) or self.entry_name)[1:]

    def _resolve_specifier(self, importer: str, specifier: str) -> str:
        """Return the name of the module that `importer` imports as the relative `specifier`."""
        if specifier.split("/")[0] not in (".", ".."):
            rule = f"a definition can import only {LIBRARY_MODULE}, zod and relative paths"
            raise DefinitionError("import", f"{specifier!r:.200}: {rule}")
        path = normalize_path(f"{dirname(importer)}/{specifier}".lstrip("/"))
        if path is None:
            raise DefinitionError("import", f"{specifier!r:.200} is outside the repository")
        # As in TypeScript, "a.js" and "a" name "a.ts", and a directory names its index module.
        candidates = [re.sub(r"\.(m?)js$", r".\1ts", path), path]
        candidates += [path + suffix for suffix in (".ts", ".js", "/index.ts", "/index.js")]
        for candidate in candidates:
            try:
                if self._fs.stat("/" + candidate).is_file():
                    return self._resolve_symlinks("/" + candidate)
            except vfs.NotFoundError, vfs.NotDirectoryError:
                continue
        raise DefinitionError("import", f"{specifier!r:.200}: the repository has no file {path}")

    def _resolve_symlinks(self, path: str) -> str:
        """Return the absolute `path` of a file with its symlinks resolved."""
        if not self._fs.stat(path).is_file():
            raise vfs.IsDirectoryError(path)
        for _ in range(_MAX_SYMLINKS):
            path = join(self._fs.at(dirname(path)).cwd, basename(path))
            if not self._fs.lstat(path).is_symlink():
                break
            path = join(dirname(path), self._fs.readlink(path))
        return path

    def _compile_module(self, strip_types: TypeStripper, name: str) -> bytes:
        """Return the JavaScript for the file `name`, using `strip_types` if it is code.

        The default export of a JSON file is its value, and that of any other file is its text.
        """
        suffix = splitext(name)[1].lower()
        try:
            text = self._fs.read_file(name).decode("utf-8-sig")
            if suffix == ".json":
                json.loads(text)
                return f"export default JSON.parse({json.dumps(text)});".encode()
            if suffix not in _CODE_SUFFIXES:
                return f"export default {json.dumps(text)};".encode()
            script = strip_types(name, text.encode())
        except UnicodeDecodeError:
            raise DefinitionError("source", "the file is not UTF-8 text", name[1:]) from None
        except (SourceError, ValueError, RecursionError) as error:
            raise DefinitionError("source", str(error), name[1:]) from None
        self._identifiers.update(_IDENTIFIER_PATTERN.findall(text))
        if basename(name) == "resource.ts":
            script += (_REGISTRATION_SOURCE % json.dumps(name[1:])).encode()
        return script

    def _build_placeholder_module(self) -> bytes:
        """Return a module that exports the placeholder under each identifier loaded so far.

        A module's exports are static, and the names that the real packages export are unknown.
        """
        names = self._identifiers - {"default", "isPlaceholder", "then"}
        exports = ", ".join(f"placeholder as {name}" for name in names)
        source = files(__package__).joinpath("placeholders.js").read_text("utf-8")
        return f"{source}\nexport {{ {exports} }};".encode()

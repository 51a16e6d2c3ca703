"""`Guest`: a loaded module's interpreter, host bridge, and encoding of arguments and results."""

import json
import secrets
from functools import cache
from importlib.resources import files
from typing import Any

import wasmtime

from vfs import FileSystem, constants
from vfs.adapters.typescript.engine import MAX_VALUE_BYTES, ImportHook, QuickJS
from vfs.adapters.typescript.errors import (
    ComponentError,
    MissingExportError,
    SourceError,
    UncaughtError,
)
from vfs.adapters.typescript.operations import ADDITIONAL_CONSTANTS, HostOperations
from vfs.errors import escape_unprintable

MODULE_NAME = "component.ts"
_FS_MODULE_NAME = "agentc:fs"
_MAX_REQUEST_BYTES = 2**16  # two paths with every character escaped
_JSON_VALUE_OVERHEAD_BYTES = 64  # estimated Python memory for each value in a JSON text
_parse_json_prefix = json.JSONDecoder().raw_decode


@cache
def _load_builtin_modules() -> dict[str, bytes]:
    """Return the source of `agentc:fs` and of its internal modules, by module name."""
    scripts = files("vfs.adapters.typescript").joinpath("js").iterdir()
    sources = {
        f"./{script.name}": script.read_bytes() for script in scripts if script.name.endswith(".js")
    }
    constant_values = {name: value for name, value in vars(constants).items() if name.isupper()}
    constant_values |= ADDITIONAL_CONSTANTS
    constants_source = f"export const constants = Object.freeze({json.dumps(constant_values)});"
    return {
        _FS_MODULE_NAME: sources.pop("./fs.js"),
        "./constants.js": constants_source.encode(),
        **sources,
    }


class Guest:
    """A QuickJS interpreter whose `agentc:fs` module operates on `fs`.

    It runs the compiled program `code` on `engine`, in at most `max_memory` bytes. Its methods run
    in the calling thread and have no timeout.
    """

    def __init__(
        self, engine: wasmtime.Engine, code: bytes, fs: FileSystem, max_memory: int
    ) -> None:
        self._max_memory = max_memory
        self._operations = HostOperations(fs, min(max_memory // 4, MAX_VALUE_BYTES))
        # Bytes are sent out of band. In the JSON, `{marker: index}` is their placeholder.
        self._blob_marker = secrets.token_hex(16)
        self._interpreter = interpreter = QuickJS(engine, code, max_memory, self._handle_request)
        interpreter.modules = _load_builtin_modules()
        self._run_request_handle = interpreter.await_promise(
            interpreter.evaluate_script("import('./run.js').then((module) => module.runRequest)")
        )

    def load_module(self, source: bytes, import_hook: ImportHook | None) -> None:
        """Evaluate the JavaScript module `source`. `import_hook`, if given, resolves all imports.

        From this call on, the internal modules of `agentc:fs` cannot be imported.
        """
        self._interpreter.import_hook = import_hook
        self._interpreter.modules = {
            _FS_MODULE_NAME: _load_builtin_modules()[_FS_MODULE_NAME],
            MODULE_NAME: source or b";",
            "./linked.js": b"linked();",
            "./start.js": (
                f"import './linked.js'; export * as exported from '{MODULE_NAME}';"
            ).encode(),
        }
        self.call_export([None])
        self._interpreter.modules = {_FS_MODULE_NAME: _load_builtin_modules()[_FS_MODULE_NAME]}

    def encode_request(self, export: str, arguments: tuple[object, ...]) -> list[object]:
        """Return the request that calls `export` with `arguments`: JSON text, then byte blobs.

        This validates and copies `arguments` without entering the interpreter.
        """
        blobs: list[bytes] = []

        def extract_blob(value: object) -> object:
            """Append the buffer `value` to `blobs`, and return its JSON placeholder."""
            if not isinstance(value, bytes | bytearray | memoryview):
                raise TypeError(f"an argument must be JSON or bytes, not {type(value).__name__}")
            blobs.append(bytes(value))
            return {self._blob_marker: len(blobs) - 1}

        call_json = json.dumps([export, arguments], default=extract_blob, allow_nan=False)
        return [call_json, *blobs]

    def close(self) -> None:
        """Free the interpreter, and close its files."""
        self._interpreter.wasm.close()
        self._operations.close()

    def _handle_request(self, handles: list[int]) -> int:
        """Run the guest's filesystem request in `handles`, and return the reply's handle.

        `handles` holds the JSON request and, optionally, its data.
        """
        interpreter = self._interpreter
        try:
            request = _parse_json_prefix(
                interpreter.read_bytes(handles[0], _MAX_REQUEST_BYTES, False).decode()
            )[0]
            if len(handles) > 1:
                request.append(
                    interpreter.read_bytes(handles[1], self._max_memory, request[-1] == "buffer")
                )
        except ValueError, TypeError, LookupError, AttributeError, RecursionError:
            raise ComponentError("the component sent a malformed request") from None
        return interpreter.create_value(self._operations.run_request(request))

    def call_export(self, request: list[object]) -> Any:
        """Run `request`, from `encode_request`, and return its result or raise its error."""
        interpreter = self._interpreter
        reply = interpreter.await_promise(
            interpreter.call_function(self._run_request_handle, [self._blob_marker, *request])
        )
        try:
            status, *details = self._decode_reply(reply)
        except RecursionError:
            raise ComponentError("the result is nested too deeply") from None
        except ValueError, TypeError, OverflowError:
            raise ComponentError("the component sent a malformed result") from None
        interpreter.free_value(reply)
        if status == "returned":
            return details[0] if details else None
        name, message, code, stack = (str(field) for field in (details + [""] * 4)[:4])
        if status == "missing":
            raise MissingExportError(f"the component exports no function {message!r}")
        # The engine throws null if it cannot allocate an error object.
        if (name, message) == ("InternalError", "out of memory") or (
            message in ("null", "") and interpreter.wasm.is_nearly_full()
        ):
            raise interpreter.wasm.make_memory_error()
        if status == "unlinked":
            raise SourceError(escape_unprintable(f"{name}: {message} {stack.strip()}".strip()))
        raise UncaughtError(name, message, code, stack)

    def _decode_reply(self, reply: int) -> Any:
        """Return the Python value of the handle `reply`, an array of JSON text and byte blobs.

        The decoded size is counted against `max_memory`, because one guest object can occur many
        times in a reply.
        """
        interpreter = self._interpreter
        data = interpreter.read_element_bytes(reply, 0, self._max_memory, False)
        remaining_bytes = (
            self._max_memory
            - len(data)
            - _JSON_VALUE_OVERHEAD_BYTES * sum(map(data.count, b",:[{"))
        )
        if remaining_bytes < 0:
            raise interpreter.wasm.make_memory_error()

        def restore_blob(json_object: dict[str, Any]) -> object:
            """Return the blob for `json_object` if it is a placeholder, else `json_object`."""
            nonlocal remaining_bytes
            if self._blob_marker not in json_object:
                return json_object
            blob = interpreter.read_element_bytes(
                reply, json_object[self._blob_marker], remaining_bytes, True
            )
            remaining_bytes -= len(blob)
            return blob

        return json.loads(data, object_hook=restore_blob)

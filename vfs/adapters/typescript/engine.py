"""Bindings to the WebAssembly exports of QuickJS and of the TypeScript type stripper.

A JavaScript value is represented by an integer handle. The receiver of a handle must free it or
transfer its ownership.
"""

import json
import struct
from collections.abc import Callable
from contextlib import closing

import wasmtime
from quickjs_rs import SourceTransform

from vfs.adapters.typescript.errors import MemoryLimitError, SourceError, UnsettledError
from vfs.adapters.typescript.wasm import WasmInstance
from vfs.errors import escape_unprintable

QUICKJS_PROGRAM = "_guest.wasm"
STRIPPER_PROGRAM = "_transform.wasm"

MAX_VALUE_BYTES = 2**26  # the engine's limit for one byte array or JSON text

_OK, _UNCHANGED = 0, 1
_PENDING, _FULFILLED = 0, 1
_SCRATCH_BYTES = 2**16
_MAX_MODULE_NAME_BYTES = 4097  # one more than a path can have
_to_json = json.JSONEncoder(separators=(",", ":")).encode

# Takes the importing module's name and a specifier, and returns a module's name and its JavaScript.
type ImportHook = Callable[[str, str], tuple[str, bytes]]


def strip_types(stripper: WasmInstance, name: str, source: bytes) -> bytes:
    """Return the JavaScript for the TypeScript `source` of the module `name`.

    The instance `stripper` is closed afterwards. Raise `SourceError` if `source` is invalid.
    """
    with closing(stripper):
        call = stripper.call
        name_size = len(name.encode())
        name_address, source_address = (
            stripper.copy_to_memory("qjst_alloc", data) for data in (name.encode(), source)
        )
        flags = SourceTransform.SOURCE_TS | SourceTransform.STRIP_TYPESCRIPT
        status = call("qjst_transform", name_address, name_size, source_address, len(source), flags)
        if status == _UNCHANGED:
            return source
        if status == _OK:
            return bytes(stripper.get_memory_view(call("qjst_result_ptr"), call("qjst_result_len")))
        message = stripper.get_memory_view(call("qjst_error_ptr"), call("qjst_error_len")).tobytes()
        raise SourceError(escape_unprintable(message.decode(errors="replace")))


class QuickJS:
    """A JavaScript interpreter that can import only `modules` and has one host function, `host`.

    It runs the compiled program `code` on `engine`, in at most `max_memory` bytes. `host_function`
    implements `host`: it receives borrowed argument handles and returns an owned handle. If
    `import_hook` is set, it resolves the imports of each module not named with a leading "./".
    """

    def __init__(
        self,
        engine: wasmtime.Engine,
        code: bytes,
        max_memory: int,
        host_function: Callable[[list[int]], int],
    ) -> None:
        self.modules: dict[str, bytes] = {}
        self.import_hook: ImportHook | None = None
        self._host_function = host_function
        imports: dict[str, Callable[..., int]] = {
            "host_call": self._handle_host_call,
            "host_interrupt": lambda: 0,
            "host_module_normalize": self._resolve_module,
            "host_module_load": self._load_module,
        }
        self.wasm = WasmInstance(engine, code, max_memory, imports)
        self._call_export, self._get_memory_view = self.wasm.call, self.wasm.get_memory_view
        self._output_address = self._call_export("qjs_alloc", 16)
        self._scratch_address = self._call_export("qjs_alloc", _SCRATCH_BYTES)
        name_address = self.wasm.copy_to_memory("qjs_alloc", b"host")
        function = self._call_export("new_function", name_address, 4)
        self._call_export("set_prop", self._call_export("global_object"), name_address, 4, function)

    def _handle_host_call(
        self,
        name_address: int,
        name_size: int,
        this: int,
        argument_count: int,
        handles_address: int,
    ) -> int:
        """Call the host function with up to two handles from `handles_address`."""
        return self._host_function(
            self._get_memory_view(handles_address, 4 * min(argument_count, 2)).cast("I").tolist()
        )

    def _resolve_module(
        self,
        base_address: int,
        base_size: int,
        name_address: int,
        name_size: int,
        output_address: int,
    ) -> int:
        """Return a copy of the module name at `name_address`, or 0 if it is not in `modules`.

        The copy is in guest memory, and its length is written to `output_address`. The name of the
        importing module is at `base_address`.
        """
        module_name = self._read_module_name(name_address, name_size)
        importer = self._read_module_name(base_address, base_size)
        if self.import_hook is not None and not importer.startswith("./"):
            module_name, source = self.import_hook(importer, module_name)
            self.modules[module_name] = source or b";"
        return (
            self._transfer_bytes(module_name.encode(), output_address)
            if module_name in self.modules
            else 0
        )

    def _load_module(self, name_address: int, name_size: int, output_address: int) -> int:
        """Return a copy of the source of the module named at `name_address`, or 0 if unknown.

        The copy is in guest memory, and its length is written to `output_address`.
        """
        source = self.modules.get(self._read_module_name(name_address, name_size))
        return 0 if source is None else self._transfer_bytes(source, output_address)

    def _read_module_name(self, address: int, size: int) -> str:
        """Return the module name of `size` bytes at `address`, truncated if it is too long."""
        name = self._get_memory_view(address, min(size, _MAX_MODULE_NAME_BYTES))
        return str(name, "utf-8", "replace")

    def _transfer_bytes(self, data: bytes, output_address: int) -> int:
        """Copy `data` to guest memory and return its address. The engine owns the copy.

        The length of `data` is written to `output_address`.
        """
        self._get_memory_view(output_address, 4)[:] = struct.pack("<I", len(data))
        return self.wasm.copy_to_memory("qjs_alloc", data)

    def _read_output(self) -> int:
        """Return the 32-bit value that the last export wrote to its output parameter."""
        return int.from_bytes(self._get_memory_view(self._output_address, 4), "little")

    def _read_checked_output(self, status: int) -> int:
        """Return the last export's output, or raise `MemoryLimitError` if `status` is an error."""
        # This module's requests are well formed, so only an allocation can fail.
        if status != _OK:
            raise self.wasm.make_memory_error()
        return self._read_output()

    def _call_with_bytes(self, export: str, data: bytes, *arguments: int) -> int:
        """Call `export` with the address and size of a copy of `data`, and then `arguments`."""
        size = len(data)
        if size <= _SCRATCH_BYTES:
            self._get_memory_view(self._scratch_address, size)[:] = data
            return self._call_export(export, self._scratch_address, size, *arguments)
        if size > MAX_VALUE_BYTES and export != "new_string":
            raise MemoryLimitError(
                f"value size {size} exceeds the limit of {MAX_VALUE_BYTES} bytes"
            )
        address = self.wasm.copy_to_memory("qjs_alloc", data)
        result = self._call_export(export, address, size, *arguments)
        self._call_export("qjs_free", address, size)
        return result

    def create_value(self, value: object) -> int:
        """Return a new handle for `value`.

        `value` is None (`undefined`), bytes, a string without surrogates, or a JSON container.
        """
        if value is None:
            return self._call_export("new_undefined")
        if isinstance(value, bytes):
            return self._read_checked_output(
                self._call_with_bytes("new_uint8array", value, self._output_address)
            )
        if isinstance(value, str):
            handle = self._call_with_bytes("new_string", value.encode())
            if not handle:
                raise self.wasm.make_memory_error()
            return handle
        return self._read_checked_output(
            self._call_with_bytes("new_from_json", _to_json(value).encode(), self._output_address)
        )

    def read_bytes(self, handle: int, max_bytes: int, is_binary: bool) -> bytes:
        """Return the content of `handle`, or raise `MemoryLimitError` if it exceeds `max_bytes`.

        `handle` is a Uint8Array if `is_binary` is true, and otherwise a well-formed string, which
        is returned as UTF-8.
        """
        call, output_address = self._call_export, self._output_address
        if is_binary:
            status = call(
                "get_typed_array_buffer",
                handle,
                output_address,
                output_address + 4,
                output_address + 8,
            )
        else:
            status = call("get_string", handle)
        size = call("qjs_last_len")
        if status != _OK or size > max_bytes:
            raise self.wasm.make_memory_error()
        data = bytes(self._get_memory_view(call("qjs_last_ptr"), size))
        if size > _SCRATCH_BYTES:  # a small result buffer is freed when the next one replaces it
            call("qjs_result_free")
        return data

    def read_element_bytes(self, array: int, index: int, max_bytes: int, is_binary: bool) -> bytes:
        """Return the content of `array[index]`. See `read_bytes` for `max_bytes`, `is_binary`."""
        handle = self._read_checked_output(
            self._call_export("get_index", array, index, self._output_address)
        )
        data = self.read_bytes(handle, max_bytes, is_binary)
        self.free_value(handle)
        return data

    def free_value(self, handle: int) -> None:
        """Release `handle`."""
        self._call_export("free_value", handle)

    def evaluate_script(self, script: str) -> int:
        """Evaluate the trusted `script`, which must not throw, and return its value's handle."""
        return self._read_checked_output(
            self._call_with_bytes("eval_code", script.encode(), self._output_address)
        )

    def call_function(self, function: int, values: list[object]) -> int:
        """Call the trusted `function`, which must not throw, with `values`; return a handle."""
        handles = [self.create_value(value) for value in (None, *values)]
        packed = struct.pack(f"<{len(values)}I", *handles[1:])
        address = self.wasm.copy_to_memory("qjs_alloc", packed)
        status = self._call_export(
            "call_function", function, handles[0], address, len(values), self._output_address
        )
        result = self._read_checked_output(status)
        self._call_export("qjs_free", address, len(packed))
        for handle in handles:
            self.free_value(handle)
        return result

    def await_promise(self, promise: int) -> int:
        """Run all pending jobs, free the trusted `promise`, and return its value's handle.

        `promise` must not reject. Raise `UnsettledError` if it is still pending.
        """
        while self._call_export("execute_pending_jobs"):
            pass
        state = self._read_checked_output(
            self._call_export("promise_state", promise, self._output_address)
        )
        if state == _PENDING and not self.wasm.is_nearly_full():
            self.free_value(promise)
            raise UnsettledError("the component waits for a promise that can never settle")
        if state != _FULFILLED:
            raise self.wasm.make_memory_error()
        value = self._read_checked_output(
            self._call_export("promise_result", promise, self._output_address)
        )
        self.free_value(promise)
        return value

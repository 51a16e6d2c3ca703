"""Instances of the WebAssembly programs in quickjs-rs, with enforced resource limits.

The package's own Python host cannot interrupt a slow builtin, exposes the standard streams to the
guest, and spends tens of microseconds on each value. wasmtime's public `Func` is also several times
slower than its C interface (see docs/reference/typescript.md). This module therefore calls
the exports through wasmtime's private bindings, and both packages are pinned to exact versions.
"""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, cast

import wasmtime
from wasmtime import _bindings

from vfs.adapters.typescript.errors import ComponentError, MemoryLimitError, StackLimitError

_ffi: Any = _bindings
_WORDS_PER_SLOT = 4  # the size of one `wasmtime_val_raw_t`, in 32-bit words
_MAX_PARAMETERS = 5
_STACK_BYTES = 2**20
_Slots = ctypes.c_uint32 * (_WORDS_PER_SLOT * _MAX_PARAMETERS)
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
)
# The binding's own prototype converts each argument again, which takes longer than the call.
_call_unchecked = _ffi.dll["wasmtime_func_call_unchecked"]
_call_unchecked.restype = _ffi._wasmtime_func_call_unchecked.restype
_SLOT_COUNT = ctypes.c_size_t(_MAX_PARAMETERS)
# The program's shadow stack is at the start of its memory, so an overflow traps as out of bounds.
_STACK_OVERFLOW_TRAPS = (wasmtime.TrapCode.STACK_OVERFLOW, wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS)


def create_engine() -> wasmtime.Engine:
    """Return an engine whose instances all trap when any thread increments its epoch."""
    config = wasmtime.Config()
    config.epoch_interruption = True
    config.memory_may_move = False
    config.max_wasm_stack = _STACK_BYTES
    return wasmtime.Engine(config)


@cache
def compile_program(program: str) -> bytes:
    """Compile the quickjs-rs file `program`, and return serialized code for any engine (cached)."""
    source = files("quickjs_rs").joinpath(program).read_bytes()
    return bytes(wasmtime.Module(create_engine(), source).serialize())


class WasmInstance:
    """An instance of the compiled program `code` on `engine`, limited to `max_memory` bytes.

    `imports` maps names to host functions, which take and return unsigned 32-bit integers. WASI is
    linked without any capabilities.
    """

    def __init__(
        self,
        engine: wasmtime.Engine,
        code: bytes,
        max_memory: int,
        imports: Mapping[str, Callable[..., int]],
    ) -> None:
        self.max_memory = max_memory
        self._engine = engine
        self._callback_error: BaseException | None = None
        self._callbacks: list[object] = []  # keeps them alive: wasmtime stores raw pointers
        self._store = store = wasmtime.Store(engine)
        store.set_limits(memory_size=max_memory)
        store.set_epoch_deadline(1)
        store.set_wasi(wasmtime.WasiConfig())
        with wasmtime.Module.deserialize(engine, code) as module, wasmtime.Linker(engine) as linker:
            linker.define_wasi()
            for module_import in module.imports:
                if module_import.module == "env" and module_import.name:
                    function_type = cast(wasmtime.FuncType, module_import.type)
                    self._define_import(
                        linker, module_import.name, function_type, imports[module_import.name]
                    )
            exports = linker.instantiate(store, module).exports(store)
        self._memory = cast(wasmtime.Memory, exports["memory"])
        self._functions = {
            name: ctypes.byref(export._func)
            for name, export in exports.items()
            if isinstance(export, wasmtime.Func)
        }
        self._context = store._context()
        self._memory_view = memoryview(b"")
        # Both are read only on entry and written only on return, so nested calls can share them.
        self._slots = (_ffi.wasmtime_val_raw_t * _MAX_PARAMETERS)()
        self._trap = ctypes.POINTER(_ffi.wasm_trap_t)()
        self._slot_words: Any = _Slots.from_buffer(self._slots)
        self._trap_address = ctypes.byref(self._trap)

    def _define_import(
        self,
        linker: wasmtime.Linker,
        name: str,
        function_type: wasmtime.FuncType,
        implementation: Callable[..., int],
    ) -> None:
        """Define `implementation` in `linker` as the import `env.<name>` of `function_type`."""
        end = _WORDS_PER_SLOT * len(function_type.params)

        def invoke_import(data: int, caller: int, address: int, count: int) -> int:
            """Call `implementation` with the slots at `address`, and store its result there."""
            slots = _Slots.from_address(address)
            try:
                slots[0] = implementation(*slots[:end:_WORDS_PER_SLOT])
            except BaseException as error:
                # Exceptions cannot unwind through WebAssembly. Interrupt it; `call` re-raises.
                self._callback_error = self._callback_error or error
                self._engine.increment_epoch()
                slots[0] = 0
            return 0

        pointer = ctypes.cast(_Callback(invoke_import), _ffi.wasmtime_func_unchecked_callback_t)
        self._callbacks.append(pointer)
        no_finalizer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)()
        name_buffer = ctypes.create_string_buffer(name.encode())
        _ffi.wasmtime_linker_define_func_unchecked(
            linker.ptr(),
            b"env",
            3,
            name_buffer,
            len(name),
            function_type.ptr(),
            pointer,
            None,
            no_finalizer,
        )

    def call(self, name: str, *arguments: int) -> int:
        """Call the export `name`, whose i32 parameters must exactly match `arguments`."""
        slot_words = self._slot_words
        slot_words[: _WORDS_PER_SLOT * len(arguments) : _WORDS_PER_SLOT] = arguments
        function = self._functions[name]
        error = _call_unchecked(
            self._context, function, self._slots, _SLOT_COUNT, self._trap_address
        )
        if error or self._trap or self._callback_error:
            raise self._translate_error(error)
        result: int = slot_words[0]
        return result

    def _translate_error(self, error: Any) -> BaseException:
        """Free the wasmtime `error` and any trap, and return the exception for the failed call."""
        trap_code = None
        if error:
            _ffi.wasmtime_error_delete(error)
        if self._trap:
            trap, self._trap = self._trap, ctypes.POINTER(_ffi.wasm_trap_t)()
            self._trap_address = ctypes.byref(self._trap)
            with wasmtime.Trap._from_ptr(trap) as trap_error:
                trap_code = trap_error.trap_code
        if self._callback_error:
            return self._callback_error
        if trap_code in _STACK_OVERFLOW_TRAPS and not self.is_nearly_full():
            return StackLimitError("the component overflowed its stack")
        # The programs abort when an internal allocation fails.
        if trap_code in (*_STACK_OVERFLOW_TRAPS, wasmtime.TrapCode.UNREACHABLE):
            return self.make_memory_error()
        return ComponentError("the engine stopped")

    def is_nearly_full(self) -> bool:
        """Return whether memory is so close to `max_memory` that a small allocation may fail."""
        return self._memory.data_len(self._store) > self.max_memory - 2**18

    def make_memory_error(self) -> MemoryLimitError:
        """Return a `MemoryLimitError` that names `max_memory`."""
        return MemoryLimitError(f"the component exceeded max_memory={self.max_memory} bytes")

    def get_memory_view(self, address: int, size: int) -> memoryview:
        """Return a view of `size` bytes at `address`. Do not retain it: `close` unmaps it."""
        if address + size > len(self._memory_view):
            self._memory_view = memoryview(self._memory.get_buffer_ptr(self._store)).cast("B")
            if address + size > len(self._memory_view):
                raise ComponentError(f"address {address} with size {size} is outside guest memory")
        return self._memory_view[address : address + size]

    def copy_to_memory(self, allocator: str, data: bytes) -> int:
        """Copy `data` to memory allocated by the export `allocator`, and return its address."""
        address = self.call(allocator, len(data)) if len(data) < self.max_memory else 0
        if data and not address:
            raise self.make_memory_error()
        self.get_memory_view(address, len(data))[:] = data
        return address

    def close(self) -> None:
        """Free the instance's memory. No call may be in progress."""
        self._functions.clear()
        self._memory_view = memoryview(b"")
        self._store.close()
        self._callbacks.clear()

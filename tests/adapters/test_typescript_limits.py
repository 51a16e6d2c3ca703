"""A guest that exceeds a resource limit raises a typed error and affects nothing else."""

import signal
import threading
import tracemalloc

import pytest
import wasmtime
from test_typescript import FS_IMPORT, make_component, run_body

import vfs
from vfs.adapters.typescript import (
    Component,
    ComponentError,
    MemoryLimitError,
    StackLimitError,
    TimeLimitError,
    UncaughtError,
)
from vfs.adapters.typescript.engine import QUICKJS_PROGRAM, STRIPPER_PROGRAM
from vfs.adapters.typescript.wasm import compile_program, create_engine

MIN_MEMORY = 2**23
INFINITE_LOOPS = [
    "for (;;);",
    "await null; for (;;);",
    "for (;;) await null;",
    "/(a+)+$/.test('a'.repeat(80) + 'b');",
    "for (;;) try { for (;;); } catch {} finally { continue; }",
    "for (;;) try { fs.statSync('/'); } catch {}",
    "for (;;) await fs.readFile('missing').catch(() => {});",
    "Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1);",
    "return { toJSON() { for (;;); } };",
    "const again = () => queueMicrotask(again); again();",
]
EXCESSIVE_ALLOCATIONS = [
    "const all = []; for (;;) all.push({ small: [] });",
    "let chain = null; for (;;) chain = { chain };",
    "globalThis.chain = null; for (;;) chain = [chain];",
    "const all = []; for (;;) all.push(new Uint8Array(100_000));",
    "const all = []; for (;;) all.push(await new Promise((done) => done([all.length])));",
    "new Uint8Array(2 ** 30);",
    "fs.writeFileSync('f', 'é'.repeat(3e6));",
    "fs.writeFileSync('f', 'x'.repeat(1e5)); const a = []; for (;;) a.push(fs.readFileSync('f'));",
    "return Array(1000).fill(new Uint8Array(100_000));",
    "return Array(20).fill(Array(20_000).fill([]));",
]
STACK_OVERFLOWS = [
    "const f = (): number => f() + 1; f();",
    "const f = () => { try { f(); } catch { f(); } }; f();",
    "const f = async () => { await f(); }; await f();",
    "const f = () => { fs.statSync('/'); f(); }; f();",
    "JSON.parse('['.repeat(100_000));",
    "eval('('.repeat(100_000));",
]


def assert_stopped(body, error, **limits):
    """Assert that running `body` raises `error`, and closes the component and its descriptors."""
    fs = vfs.FileSystem(max_open=2)
    component = make_component(f"fs.openSync('a', 'w'); {body}", fs, **limits)
    if error is TimeLimitError:
        component._timeout = 0.05  # set after loading, which can take longer on a busy machine
    with pytest.raises(error):
        component.call("main")
    with pytest.raises(ComponentError, match="closed"):
        component.call("main")
    assert run_body("return [fs.openSync('a'), fs.openSync('a')].sort()", fs=fs) == [3, 4]


@pytest.mark.parametrize("body", INFINITE_LOOPS)
def test_infinite_loop_raises_time_limit_error(body):
    assert_stopped(body, TimeLimitError)


@pytest.mark.parametrize("body", EXCESSIVE_ALLOCATIONS)
def test_excessive_allocation_raises_memory_limit_error(body):
    assert_stopped(body, MemoryLimitError, max_memory=MIN_MEMORY)


@pytest.mark.parametrize("body", STACK_OVERFLOWS)
def test_deep_recursion_raises_stack_limit_error(body):
    assert_stopped(body, StackLimitError)


def test_the_stack_holds_1000_calls():
    assert run_body("const count = (n) => (n ? count(n - 1) + 1 : 0); return count(1000)") == 1000


@pytest.mark.parametrize("program", [QUICKJS_PROGRAM, STRIPPER_PROGRAM])
def test_the_engine_imports_no_wasi_function_that_opens_a_file_or_socket(program):
    with wasmtime.Module.deserialize(create_engine(), compile_program(program)) as module:
        wasi_imports = {entry.name for entry in module.imports if entry.module != "env"}
    assert wasi_imports <= {
        *("clock_time_get", "environ_get", "environ_sizes_get", "proc_exit", "random_get"),
        *("fd_close", "fd_fdstat_get", "fd_seek", "fd_write"),
    }


def test_memory_is_limited_by_default():
    assert_stopped("new Uint8Array(2 ** 28);", MemoryLimitError)


def test_argument_size_is_limited_to_64_mib():
    component = make_component("return args[0].length")
    assert component.call("main", bytes(2**26)) == 2**26
    with pytest.raises(MemoryLimitError, match=f"value size {2**26 + 1} exceeds the limit"):
        component.call("main", bytes(2**26 + 1))


@pytest.mark.parametrize(
    ("source", "error", "limits"),
    [
        (INFINITE_LOOPS[0], TimeLimitError, {"timeout": 0.1}),
        (INFINITE_LOOPS[0], TimeLimitError, {"timeout": 1e-6}),
        (EXCESSIVE_ALLOCATIONS[0], MemoryLimitError, {"max_memory": MIN_MEMORY}),
        ("0;" * 2**20, MemoryLimitError, {"max_memory": MIN_MEMORY}),
        (STACK_OVERFLOWS[0], StackLimitError, {}),
        ("(" * 100_000, StackLimitError, {}),
    ],
    ids=range(6),
)
def test_loading_has_the_same_limits(source, error, limits):
    with pytest.raises(error):
        Component(FS_IMPORT + source, vfs.FileSystem(), **limits)


def test_a_result_too_deep_for_python_is_a_typed_error():
    with pytest.raises(ComponentError):
        run_body("let nest = []; for (let i = 0; i < 50_000; i++) nest = [nest]; return nest")


def test_an_interrupt_stops_the_guest():
    main_thread_id = threading.main_thread().ident
    fs = vfs.FileSystem(on_event=lambda event: signal.pthread_kill(main_thread_id, signal.SIGINT))
    component = make_component("for (let i = 0; i < 1e6; i++); fs.statSync('/'); for (;;);", fs)
    threads = set(threading.enumerate())
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            component.call("main")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert set(threading.enumerate()) <= threads


def test_bridge_frees_transferred_values():
    body = """
        for (const size of [50_000, 100_000]) {
          fs.writeFileSync("f", args[0].subarray(0, size));
          fs.writeFileSync("f", fs.readFileSync("f", "utf8"));
          fs.readFileSync("f");
        }
        return args;
    """
    component, data = make_component(body, max_memory=MIN_MEMORY), bytes(100_000)
    for _ in range(2 * MIN_MEMORY // len(data)):
        assert component.call("main", data) == [data]


@pytest.mark.parametrize(
    "call",
    [
        "fs.readFileSync('huge', 'hex')",
        "fs.readFileSync(fs.openSync('huge'))",
        "fs.readdirSync('deep', { recursive: true })",
    ],
)
def test_oversized_read_is_rejected_before_the_host_allocates_it(call):
    fs = vfs.FileSystem()
    fs.write_file("huge", bytes(4 * MIN_MEMORY))
    leaf_directory = fs.mkdir("deep" + f"/{'x' * 250}" * 15, recursive=True)
    for index in range(2500):
        fs.write_file(f"{leaf_directory}/{index}", b"")
    component = make_component(call, fs, max_memory=MIN_MEMORY)
    tracemalloc.start()
    try:
        with pytest.raises(UncaughtError, match="limit exceeded: a component reads at most"):
            component.call("main")
        assert tracemalloc.get_traced_memory()[1] < MIN_MEMORY
    finally:
        tracemalloc.stop()


def test_descriptors_are_limited_where_the_filesystem_sets_no_limit():
    body = "let n = 0; try { for (;; n++) fs.openSync('f', 'w') } catch (e) { return [n, e.code] }"
    assert run_body(body, fs=vfs.FileSystem(max_open=None)) == [1024, "EMFILE"]


@pytest.mark.parametrize("limits", [{"timeout": 0}, {"timeout": float("nan")}, {"max_memory": 1}])
def test_invalid_limit_raises_value_error(limits):
    with pytest.raises(ValueError, match="must be"):
        Component("", vfs.FileSystem(), **limits)

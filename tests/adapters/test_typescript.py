"""`Component`: calls, errors, and the isolation of the guest."""

import gc
import json
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.stacks import make_filesystem

import vfs
from vfs.adapters import typescript
from vfs.adapters.typescript import Component, ComponentError, SourceError, UncaughtError

FS_IMPORT = 'import * as fs from "agentc:fs";'
ASYNC_EXPORTS = """access appendFile chmod chown copyFile lchown lstat mkdir mkdtemp open readdir
readFile readlink rename rm rmdir stat symlink truncate unlink writeFile"""
OTHER_EXPORTS = """closeSync fdatasyncSync fstatSync fsyncSync ftruncateSync readSync writeSync
constants Dirent Stats FileHandle"""
ABSENT_EXPORTS = "link utimes futimes realpath statfs watch cp opendir"


def make_component(body, fs=None, **limits):
    """Return a component over `fs` whose export `main(...args)` runs the TypeScript `body`."""
    source = f"{FS_IMPORT} export async function main(...args: any[]) {{ {body} }}"
    return Component(source, fs or vfs.FileSystem(), **limits)


def run_body(body, *arguments, fs=None):
    """Run `body` with `arguments` in a new component over `fs`, and return its result."""
    with make_component(body, fs) as component:
        return component.call("main", *arguments)


def capture_guest_error(expression, *arguments, fs=None):
    """Return the code and the message of the error that awaiting `expression` throws."""
    body = f"try {{ await {expression} }} catch (e) {{ return [e.code, e.message] }}"
    return tuple(run_body(body, *arguments, fs=fs))


def test_exports_match_the_specification():
    names = [
        *ASYNC_EXPORTS.split(),
        *(f"{name}Sync" for name in ASYNC_EXPORTS.split()),
        *OTHER_EXPORTS.split(),
    ]
    assert run_body("return Object.keys(fs)") == sorted(names)


@pytest.mark.parametrize("name", ABSENT_EXPORTS.split())
def test_importing_an_absent_export_raises_source_error(name):
    with pytest.raises(SourceError, match=f"export '{name}'"):
        Component(f'import {{ {name} }} from "agentc:fs"; {name}();', vfs.FileSystem())


def test_json_and_bytes_round_trip():
    values = [None, True, -1.5, 2**53, "", "\0é😀\ud800", b"", bytes(range(256)) * 1000]
    values.append({"__proto__": [{"deep": b"\0"}], "\udcff": {}, "undefined": 0})
    assert run_body("return args", *values) == values
    assert (
        run_body("return args.map((v) => v instanceof Uint8Array)", b"", bytearray(1)) == [True] * 2
    )
    views = "const b = new Uint8Array([1, 2, 3]); return [b.subarray(1), b.buffer, undefined, NaN]"
    assert run_body(views) == [b"\2\3", b"\1\2\3", None, None]
    assert run_body("") is None


def test_module_keeps_state_and_supports_non_erasable_typescript():
    source = """
        enum Step { One = 1 }
        class Counter<T> { constructor(public count: number) {} }
        const counter = await Promise.resolve(new Counter<string>(10));
        export default (): number => (counter.count += Step.One);
        export const then = () => "not a promise";
    """
    component = Component(source, vfs.FileSystem())
    assert [component.call(name) for name in ("default", "default", "then")] == [
        11,
        12,
        "not a promise",
    ]


@pytest.mark.parametrize("value", [object(), {1}, float("nan")])
def test_non_json_argument_raises_and_leaves_the_component_usable(value):
    component = make_component("return 1")
    with pytest.raises((TypeError, ValueError)):
        component.call("main", value)
    assert component.call("main") == 1


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        ("readFile('no')", "ENOENT", "path not found: /project/no"),
        ("mkdir('dir')", "EEXIST", "path already exists: /project/dir"),
        ("readdir('file')", "ENOTDIR", "path is not a directory: /project/file"),
        ("readFile('dir')", "EISDIR", "path is a directory: /project/dir"),
        ("writeFile('/ro/x', '')", "EROFS", "permission denied: /ro/x"),
        ("access('file', 1)", "EACCES", "permission denied: /project/file"),
        ("stat('../..')", "EACCES", "path escapes authority: "),
        ("rename('file', '/x')", "EXDEV", "cannot rename across mounted backends: /project/file"),
        ("copyFile('file', 'x', 4)", "ENOTSUP", "operation is unsupported: COPYFILE_FICLONE_FORCE"),
    ],
)
def test_each_error_category_has_its_code_and_message(call, code, message, temporary_directory):
    fs = make_filesystem(vfs.Host(temporary_directory))
    fs.mounts.mount("/ro", vfs.ReadOnly(vfs.Memory()))
    fs.mkdir("dir")
    fs.write_file("file", "")
    guest_error = capture_guest_error(f"fs.{call}", fs=fs)
    assert guest_error == capture_guest_error(f"fs.{call.replace('(', 'Sync(', 1)}", fs=fs)
    assert guest_error[0] == code
    assert guest_error[1].startswith(f"agentc:fs: {message}")
    assert str(temporary_directory) not in guest_error[1]


def test_a_name_that_is_not_utf8_can_be_listed_and_used(temporary_directory):
    fs = make_filesystem(vfs.Host(temporary_directory))
    (temporary_directory / "n\udcff").write_text("found")
    body = "const [name] = fs.readdirSync('.'); return [name, fs.readFileSync(name, 'utf8')]"
    assert run_body(body, fs=fs) == ["n\udcff", "found"]


def test_a_detached_buffer_is_an_error_that_the_guest_can_catch():
    body = "const b = new Uint8Array(1); b.buffer.transfer(); return fs.writeFile('f', b)"
    assert run_body(body + ".catch((error) => error.name)") == "TypeError"


def test_classes_are_globals_without_an_import():
    source = """
        import { open, readdir, stat } from "agentc:fs";
        export const main = async () => [
          (await open("a", "w")) instanceof FileHandle,
          (await stat("a")) instanceof Stats,
          (await readdir(".", { withFileTypes: true }))[0] instanceof Dirent,
        ];
    """
    assert Component(source, vfs.FileSystem()).call("main") == [True, True, True]


@pytest.mark.parametrize("statement", ["", "throw new Error()"])
def test_await_using_closes_a_handle(statement):
    body = f"""
        let handle, fd;
        try {{
          await using file = await fs.open("a", "w");
          [handle, fd] = [file, file.fd];
          {statement}
        }} catch {{}}
        try {{ fs.fstatSync(fd) }} catch (error) {{ return [handle.fd, error.code] }}
    """
    assert run_body(body) == [-1, "EBADF"]


@pytest.mark.parametrize(
    ("body", "sync_count"),
    [
        ("await fs.writeFile('a', 'x', { flush: true })", 1),
        ("fs.appendFileSync('a', 'x', { flush: true })", 1),
        ("await fs.writeFile(await fs.open('a', 'w'), 'x', { flush: true })", 1),
        ("fs.writeSync(fs.openSync('a', 'as'), 'x')", 1),
        (("const { O_CREAT, O_RDWR, O_DSYNC } = fs.constants;"
         "await (await fs.open('a', O_CREAT | O_RDWR | O_DSYNC)).writeFile('x')"), 1),
        ("fs.closeSync(fs.openSync('a', 'as')); fs.writeSync(fs.openSync('a', 'a'), 'x')", 0),
        ("await fs.writeFile('a', 'x', { flush: false })", 0),
    ],
)  # fmt: skip
def test_flush_and_synchronous_flags_sync_the_file(body, sync_count, tmp_path, monkeypatch):
    synced_sizes = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced_sizes.append(os.fstat(fd).st_size))
    run_body(body, fs=vfs.FileSystem({"/": vfs.Host(tmp_path)}))
    assert (synced_sizes, (tmp_path / "a").read_text()) == ([1] * sync_count, "x")


def test_flush_must_be_a_boolean():
    assert capture_guest_error("fs.writeFile('a', '', { flush: 1 })")[0] == "ERR_INVALID_ARG_TYPE"


def test_stats_have_is_dir_and_is_symlink_aliases():
    body = "fs.symlinkSync('/', 'l'); return [fs.statSync('l'), fs.lstatSync('l')]"
    assert run_body(body + ".map((s) => [s.isDir(), s.isSymlink()])") == [
        [True, False],
        [False, True],
    ]


def test_an_uncaught_error_has_its_cause_and_leaves_the_component_usable(temporary_directory):
    component = make_component(
        "return fs.readFile(args[0], 'utf8')", make_filesystem(vfs.Host(temporary_directory))
    )
    with pytest.raises(UncaughtError) as caught:
        component.call("main", "file")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.code) == ("Error: agentc:fs: path not found: /project/file", "ENOENT")
    assert "component.ts" in error.stack
    assert str(temporary_directory) not in repr(error)
    (temporary_directory / "file").write_text("now")
    assert component.call("main", "file") == "now"


@pytest.mark.parametrize(
    ("body", "expected_prefix"),
    [
        ("throw 'line\\n\\ud800'", r"line\n\ud800"),
        ("throw null", "null"),
        (
            "throw { get message() { throw 1 } }",
            "an exception that cannot be converted to a string",
        ),
        ("return 1n", "TypeError: "),
        ("const a = []; a.push(a); return a", "TypeError: circular"),
    ],
)
def test_any_thrown_value_is_formatted(body, expected_prefix):
    with pytest.raises(UncaughtError) as caught:
        run_body(body)
    assert str(caught.value).startswith(expected_prefix)


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        ("export function f( {", SourceError, "Expected `}`"),
        ("let a; let a;", SourceError, "redefinition"),
        ("import 'node:fs';", SourceError, "node:fs"),
        ("JSON.parse('{');", UncaughtError, "SyntaxError"),
        ("await new Promise(() => {});", typescript.UnsettledError, "never settle"),
    ],
)
def test_failed_load_closes_open_descriptors(source, error, cause):
    fs = vfs.FileSystem(max_open=1)
    with pytest.raises(error, match=cause):
        Component(f"{FS_IMPORT} fs.openSync('file', 'w'); {source}", fs)
    fs.open("other", "w").close()


def test_a_missing_export_and_an_unsettled_promise_leave_the_component_usable():
    source = "export const n = 1, hang = () => new Promise(() => {}), fine = () => 2;"
    component = Component(source, vfs.FileSystem())
    for name in ("absent", "n", "toString"):
        with pytest.raises(typescript.MissingExportError, match=name):
            component.call(name)
    with pytest.raises(typescript.UnsettledError):
        component.call("hang")
    assert component.call("fine") == 2


def test_foreign_descriptors_raise_ebadf():
    fs = vfs.FileSystem()
    other = make_component("return fs.openSync('theirs', 'w+')", fs)
    with fs.open("mine", "w+b") as host_handle:
        for fd in (0, 1, 2, host_handle.fd, other.call("main")):
            for call in ("fs.writeSync(#, 'x')", "fs.closeSync(#)", "new fs.FileHandle(#).stat()"):
                guest_error = capture_guest_error(call.replace("#", str(fd)), fs=fs)
                assert guest_error == ("EBADF", f"agentc:fs: bad file descriptor {fd}")
        assert host_handle.read() == fs.read_file("theirs") == b""


def test_descriptors_are_closed_on_close_and_on_garbage_collection():
    fs = vfs.FileSystem(max_open=1)
    for finalize in (Component.close, lambda component: None):
        component = make_component("fs.openSync('file', 'w')", fs)
        component.call("main")
        with pytest.raises(vfs.QuotaExceededError):
            fs.open("file")
        finalize(component)
        del component
        gc.collect()
        fs.open("file").close()


def test_only_agentc_fs_can_be_imported():
    names = ["std", "os", "qjs:std", "node:fs", "./bridge.js", "./run.js", "./linked.js", "/file"]
    body = "return Promise.all(args.map((name) => import(name).then(() => name, () => null)))"
    assert set(run_body(body, "agentc:fs", *names)) == {"agentc:fs", None}
    with pytest.raises(SourceError, match="bridge"):
        Component("import './bridge.js';", vfs.FileSystem())


def test_no_global_exposes_the_host():
    names = run_body("return Object.getOwnPropertyNames(globalThis)")
    assert {name for name in names if name[0].islower() or not name[0].isalpha()} == {
        *("parseInt", "parseFloat", "isNaN", "isFinite", "undefined", "eval", "globalThis"),
        *("decodeURI", "decodeURIComponent", "encodeURI", "encodeURIComponent"),
        *("escape", "unescape", "atob", "btoa", "queueMicrotask", "performance"),
    }


def test_canary_outside_the_mount_is_inaccessible(temporary_directory, canary):
    (temporary_directory / "box").mkdir()
    (temporary_directory / "box/link").symlink_to(canary.path)
    fs = vfs.FileSystem({"/": vfs.Host(temporary_directory / "box")})
    with canary.assert_unchanged():
        for path in ("link", "../box-2/canary"):
            for call in ("fs.readFile(args[0])", "fs.writeFile(args[0], 'x')"):
                assert "path escapes authority" in capture_guest_error(call, path, fs=fs)[1]


@pytest.mark.parametrize(
    "forged_request",
    [["fork"], ["stat", 5], ["stat"], ["open", "f", "w", None], ["write", 3, 0, "hex", "x"], 7, []],
)
def test_forged_request_is_rejected(forged_request):
    body = f"""
        fs.openSync("file", "w");
        Array.prototype.toJSON = () => {{
          delete Array.prototype.toJSON;
          return {json.dumps(forged_request)};
        }};
        fs.statSync("/");
    """
    with pytest.raises(UncaughtError) as caught:
        run_body(body)
    assert caught.value.code == "ERR_INVALID_ARG_VALUE"


def test_listener_exception_propagates_to_the_caller_and_not_the_guest():
    def raise_error(event):
        raise RuntimeError("from the listener")

    component = make_component(
        "try { fs.statSync('/') } catch {}", vfs.FileSystem(on_event=raise_error)
    )
    with pytest.raises(RuntimeError, match="from the listener"):
        component.call("main")


def test_reentrant_call_raises_component_error():
    component = make_component(
        "fs.statSync('/')", vfs.FileSystem(on_event=lambda event: component.call("main"))
    )
    with pytest.raises(ComponentError, match="inside its own call"):
        component.call("main")


def test_calls_are_serialized_per_component():
    body = """
        const count = +fs.readFileSync("count", "utf8");
        await fs.writeFile("count", `${count + 1}`);
        return count;
    """
    fs = vfs.FileSystem()
    fs.write_file("count", "0")
    shared = make_component(body, fs)
    barrier = threading.Barrier(2, timeout=60)
    barrier_fs = vfs.FileSystem(on_event=lambda event: barrier.wait())
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(shared.call, ["main"] * 100)) == list(range(100))
        results = pool.map(
            lambda _: run_body("return fs.statSync('/').isDir()", fs=barrier_fs), range(2)
        )
        assert list(results) == [True, True]

"""Workloads that compare `agentc:fs` on `Memory` with an empty callback of the same engine.

A round is one call of an export that loops, which amortizes the cost of entering the component.
"""

from functools import partial

import quickjs_rs
from subject import Subject
from tree import FILE_BYTES, Batch, BenchmarkTree, make_content
from workloads import Round

import vfs
from vfs.adapters.typescript import Component

CALL_COUNT = 500
LARGE_FILE_BYTES = 10 * 2**20
# By row name: an expression that makes the call on `path` and evaluates to the file's size.
EXPRESSIONS = {
    "stat_sync": "fs.statSync(path).size",
    "read_sync": "fs.readFileSync(path).length",
    "write_sync": "(fs.writeFileSync(path, data), data.length)",
    "text_in_sync": "fs.readFileSync(path, 'utf8').length",
    "text_out_sync": "(fs.writeFileSync(path, text), text.length)",
    "stat_promise": "(await fs.stat(path)).size",
    "read_promise": "(await fs.readFile(path)).length",
    "write_promise": "(await fs.writeFile(path, data), data.length)",
}
SOURCE = """
import * as fs from "agentc:fs";
let paths: string[], data: Uint8Array, text: string;
export function prepare(newPaths: string[], size: number) {
  [paths, data, text] = [newPaths, new Uint8Array(size).fill(120), "x".repeat(size)];
}
""" + "".join(
    f"export async function {name}() {{"
    f" let sum = 0; for (const path of paths) sum += {expression}; return sum; }}"
    for name, expression in EXPRESSIONS.items()
)


def make_callback_context() -> quickjs_rs.Context:
    """Return a QuickJS context in which `loop(n)` calls an empty Python callback `n` times."""
    context = quickjs_rs.Runtime().new_context()
    context.register("empty", lambda: None)
    context.eval("function loop(n) { let i = 0; for (; i < n; i++) empty(); return i; }")
    return context


EMPTY_CALLBACK = Subject("callback", make_callback_context, {"create": "None"}, file_count=0)


def call_export(name: str, tree: BenchmarkTree, paths: list[str], size: int) -> Round:
    """Time the export `name`, which accesses each of `paths` in `tree`, of `size` bytes."""
    with Component(SOURCE, tree.fs) as component:
        component.call("prepare", paths, size)
        assert (yield Batch(partial(component.call, name), len(paths))) == size * len(paths)
    if "writeFile" in EXPRESSIONS[name]:
        assert all(tree.fs.read_file(path) == b"x" * size for path in paths)


def access_small_files(name: str, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time the export `name` on `CALL_COUNT` files in `tree`, or as many empty callbacks."""
    if tree.subject is EMPTY_CALLBACK:
        assert (yield Batch(partial(tree.fs.eval, f"loop({CALL_COUNT})"), CALL_COUNT)) == CALL_COUNT
        return
    paths = tree.take_paths(CALL_COUNT)
    yield from call_export(name, tree, list(map(tree.subject.format_path, paths)), FILE_BYTES)
    tree.run_calls("overwrite", paths, map(make_content, paths))


def access_large_file(name: str, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time the export `name` on one 10 MiB file in `tree`."""
    tree.fs.write_file("/large", bytes(LARGE_FILE_BYTES))
    yield from call_export(name, tree, ["/large"], LARGE_FILE_BYTES)
    tree.fs.unlink("/large")


def create_component(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time constructing one `Component`."""
    with (yield Batch(partial(Component, SOURCE, vfs.FileSystem()), 1)) as component:
        assert component.call("prepare", [], 0) is None


def call_identity_export(tree: BenchmarkTree, batch_size: int) -> Round:
    """Time `batch_size` calls of an export that only returns its argument."""
    with Component("export const identity = (value: number) => value;", tree.fs) as component:
        results = yield Batch(
            lambda: [component.call("identity", index) for index in range(batch_size)], batch_size
        )
    assert results == list(range(batch_size))


SMALL_FILE_WORKLOADS = {name: partial(access_small_files, name) for name in EXPRESSIONS}
OTHER_WORKLOADS = {
    "read_10mib": partial(access_large_file, "read_sync"),
    "write_10mib": partial(access_large_file, "write_sync"),
    "make": create_component,
    "enter": call_identity_export,
}

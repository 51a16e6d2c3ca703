"""Tests that `AsyncFileSystem` matches `FileSystem` and never blocks the loop on host I/O."""

import asyncio
import inspect
import threading

import pytest
from hypothesis import given
from support.faults import FaultInjector, FaultyBackend
from support.sequences import (
    generate_sequences,
    list_existing_paths,
    normalize_result,
    scale_examples,
)
from support.stacks import MOUNT, make_filesystem

import vfs
from vfs.adapters.aio import AsyncFileHandle, AsyncFileSystem
from vfs.testing import calls, dump, plant, strategies


def list_public_methods(cls):
    """Return the names of the public methods that `cls` defines."""
    return {name for name, value in vars(cls).items() if name[0] != "_" and callable(value)}


def list_parameters(function):
    """Return the name, kind and default of each parameter of `function` after `self`."""
    _, *rest = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in rest]


def test_async_methods_have_the_same_signatures():
    for name in list_public_methods(vfs.FileSystem):
        assert list_parameters(getattr(AsyncFileSystem, name)) == list_parameters(
            getattr(vfs.FileSystem, name)
        )
    missing = list_public_methods(vfs.FileHandle) - set(dir(AsyncFileHandle))
    assert missing == {"read1", "readable", "seekable", "writable"}


@pytest.mark.parametrize("is_inline", [True, False])
@scale_examples(0.2)
@given(strategies.trees(), generate_sequences([calls.make_read_call, calls.make_write_call], 30))
def test_async_results_match_sync_results(is_inline, tree, sequence):
    sync_fs, backend = make_filesystem(plant(vfs.Memory(), tree)), plant(vfs.Memory(), tree)
    afs = AsyncFileSystem(
        make_filesystem(backend if is_inline else FaultyBackend(backend, FaultInjector()))
    )

    async def capture_result(call):
        try:
            result = getattr(afs, call.name)(*call.arguments, **dict(call.options))
            return [item async for item in result] if call.name == "walk" else await result
        except vfs.FilesystemError as error:
            return error

    async def main():
        for step in sequence:
            call = step.resolve_paths(list_existing_paths(sync_fs, MOUNT))
            if "." not in call.name and call.name != "mkdtemp":
                assert normalize_result(await capture_result(call)) == normalize_result(
                    call.capture_result(sync_fs)
                )

    asyncio.run(main())
    assert dump(afs.fs).keys() == dump(sync_fs).keys()


def test_handles_and_views(stack):
    async def main():
        async with AsyncFileSystem(stack.make_filesystem()) as root_view:
            afs = await (await root_view.within(await root_view.mkdtemp("t"))).at(".")
            async with afs.open("file", "w") as text_file:
                await asyncio.gather(*(text_file.write("é\r\n") for _ in range(20)))
            async with afs.open("file") as text_file:
                assert [line async for line in text_file] == ["é\r\n"] * 20
            handle = await afs.open("file", "r+b")
            assert (await handle.truncate(4), await handle.pwrite(b"ab", 0)) == (4, 2)
            assert (await handle.read(1), await handle.tell(), handle.fd) == (b"a", 1, 3)
            await handle.write_file("ff", "hex")
            await handle.chmod(0o600)
            await handle.sync()
            assert (await handle.read_file("utf8"), await handle.pread(2, 0)) == ("\r\n", b"a\xff")
            assert (await handle.stat()).mode == 0o100600
            with pytest.raises(vfs.PathEscapesAuthorityError):
                await afs.open("../file", "w")
        assert text_file.closed
        assert handle.closed

    asyncio.run(main())


def test_calls_run_inline_only_while_all_mounts_are_in_memory(temporary_directory):
    thread_ids = []
    layered = vfs.Filtered(vfs.Overlay(vfs.ReadOnly(vfs.Memory())))
    fs = vfs.FileSystem({"/": layered}, on_event=lambda _: thread_ids.append(threading.get_ident()))

    async def main():
        afs = await AsyncFileSystem(fs).fork()
        await afs.stat("/")
        afs.mounts.mount("/host", vfs.Overlay(vfs.Host(temporary_directory)))
        await afs.stat("/")
        afs.mounts.unmount("/host")
        await afs.stat("/")

    asyncio.run(main())
    assert [thread_id == threading.get_ident() for thread_id in thread_ids] == [True, False, True]


class LoopWaitingInjector(FaultInjector):
    """Makes each backend call wait for `loop`, so a call on the loop's own thread times out."""

    loop = None

    def call(self, method, *arguments):
        if self.loop:
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self.loop).result(timeout=20)
        return method(*arguments)


def test_slow_backend_never_blocks_the_event_loop(host):
    injector = LoopWaitingInjector()
    afs = AsyncFileSystem(
        make_filesystem(FaultyBackend(host.make_backend({"dir/file": b"text"}), injector))
    )

    async def main():
        injector.loop = asyncio.get_running_loop()
        async with (await afs.at("dir")).open("file", "a+b") as handle:
            await handle.write(b"!")
        assert await afs.read_file("dir/file") == b"text!"
        assert [directory async for directory, _, _ in afs.walk(".")] == [".", "./dir"]

    asyncio.run(main())

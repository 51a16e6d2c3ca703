"""`run`, a session of one command, and `check`, which tests whether sessions work."""

import os
from collections.abc import Iterable, Mapping, Sequence

from vfs import FileSystem
from vfs.sandbox import bubblewrap
from vfs.sandbox.arguments import StrPath, validate_argv, validate_input, validate_limit
from vfs.sandbox.output import MAX_OUTPUT_BYTES, Completed, OutputCallback
from vfs.sandbox.session import Session
from vfs.sandbox.worker import SessionClosedError

_working_configurations: set[tuple[int, str]] = set()


class _SingleCommandSession(Session):
    """A session that runs one command, immediately after it has opened."""

    _is_single_command = True

    def close(self) -> None:
        """Close the session, and log the notices that a failed command has left."""
        super().close()
        self._runtime.log_notices()


def check(driver: str = "auto") -> None:
    """Raise `CapabilityUnavailableError` unless sessions work with `driver`. Success is cached."""
    if (os.geteuid(), driver) not in _working_configurations:
        with Session(FileSystem(), driver=driver) as session:
            try:
                result = session.run(["/bin/sh", "-c", ":"])
            except (OSError, SessionClosedError) as error:
                raise bubblewrap.make_setup_error(f"{error}; GNU coreutils is required") from None
        if result.returncode != 0:
            raise bubblewrap.make_setup_error(os.fsdecode(result.stderr).strip())
        _working_configurations.add((os.geteuid(), driver))


def run(
    fs: FileSystem,
    argv: Sequence[StrPath],
    *,
    timeout: float | None = 120,
    network: bool = False,
    env: Mapping[str, str] | None = None,
    input: bytes | None = None,
    toolchains: Iterable[StrPath] = (),
    max_output_bytes: int | None = MAX_OUTPUT_BYTES,
    on_output: OutputCallback | None = None,
    driver: str = "auto",
    max_processes: int | None = 1024,
    max_memory_bytes: int | None = None,
) -> Completed:
    """Run `argv` in `fs.cwd`, like `subprocess.run` with the output captured as bytes.

    The program sees `fs` and, read-only, the host's system directories and `toolchains`. These are
    additional host directories, such as a virtual environment, whose `bin` is prepended to `PATH`.
    `env` overrides a small default environment, `input` is sent to stdin, and `network` shares the
    host's network. `driver`, `max_processes` and `max_memory_bytes` are as for `Session`.

    Up to `max_output_bytes` of each stream are captured. If `on_output` is set, nothing is
    captured, and it is called with "stdout" or "stderr" and each chunk as it arrives.

    Raise `subprocess.TimeoutExpired` after `timeout` seconds, and `OSError` if the program cannot
    start. None disables `timeout` or `max_output_bytes`. When this function returns or raises,
    every process of the command has exited.
    """
    validate_argv(argv)
    input_data = validate_input(input)
    validate_limit("max_output_bytes", max_output_bytes, minimum=0)
    check(driver)
    session = _SingleCommandSession(
        fs,
        driver=driver,
        network=network,
        env=env,
        toolchains=toolchains,
        max_processes=max_processes,
        max_memory_bytes=max_memory_bytes,
    )
    # Unlike a `with` statement, this also closes the session if `close` itself is interrupted.
    try:
        result = session.run(
            argv,
            input=input_data,
            timeout=timeout,
            max_output_bytes=max_output_bytes,
            on_output=on_output,
        )
        session.close()
    except BaseException:
        session.close()
        raise
    return result

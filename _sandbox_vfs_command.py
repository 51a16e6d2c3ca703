"""The entry point of the `vfs` command. It is outside the package, so that it runs before it."""

import gc


def run_main() -> None:
    """Import and run the command, with the imported objects exempt from garbage collection."""
    gc.disable()  # Otherwise, a short command spends a sixth of its time scanning its imports.
    from vfs.cli.main import main

    gc.freeze()
    gc.enable()
    main(prog_name="vfs")

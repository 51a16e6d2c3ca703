"""`python -m vfs`."""

import gc

from vfs.cli.main import main

gc.freeze()  # Otherwise, a short command spends much of its time scanning its imports.
main(prog_name="vfs")

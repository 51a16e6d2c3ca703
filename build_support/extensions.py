"""Translates the hot modules to C with mypyc, and chooses the options of the C compiler."""

import os
import re
import sys
from pathlib import Path

from mypyc.build import mypycify
from setuptools import Distribution, Extension
from setuptools.errors import CCompilerError, ExecError, PlatformError

from build_support.docstrings import inject_docstrings

COMPILED_PATTERNS = [
    "vfs/_util/**/*.py",
    "vfs/core/*.py",
    "vfs/backends/**/*.py",
    "vfs/filesystem/*.py",
    "vfs/changes/*.py",
    "vfs/persistence/**/*.py",
    "vfs/adapters/fsspec/operations.py",
]
INTERPRETED_MODULES = [
    "vfs/changes/change.py",  # mypyc cannot subclass a named tuple
    "vfs/filesystem/handle.py",  # mypyc cannot subclass the io classes
    "vfs/persistence/state_database.py",  # SQLite does the work
    "vfs/persistence/state_file.py",  # SQLite does the work
]

_GCC_OPTIONS = [
    # All modules form one C file, so that calls between them can be inlined. This optimizes it on
    # every core.
    "-flto=auto",
    # Python's -Wall enables this analysis, which takes over a minute on a file of that size.
    "-Wno-misleading-indentation",
]
# A module's top level runs once, and is a sixth of the C. Optimizing it only costs build time.
_UNOPTIMIZED = '__attribute__((optimize("O0")))'
_TOP_LEVEL_DEFINITION = re.compile(r"^char CPyDef_\w+___top_level__\(void\) \{", re.MULTILINE)


def create_extensions(build_directory: str) -> list[Extension]:
    """Write the C into `build_directory` and return its extensions, or none without a compiler."""
    is_gcc = _can_compile(build_directory, _UNOPTIMIZED, _GCC_OPTIONS)
    if not is_gcc and not _can_compile(build_directory, "", []):
        print(
            "warning: no working C compiler or no Python headers: vfs stays uncompiled and slower",
            file=sys.stderr,
        )
        return []
    paths = sorted(
        path.as_posix()
        for pattern in COMPILED_PATTERNS
        for path in Path().glob(pattern)
        if path.name != "__init__.py" and path.as_posix() not in INTERPRETED_MODULES
    )
    # Checking the rest is the linter's job: the build must not need the optional dependencies.
    mypy_options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
    extensions = mypycify(
        [*mypy_options, f"--cache-dir={os.devnull}", *paths],
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
        debug_level="0",
        target_dir=build_directory,
        # Beside the package: from inside it, mypyc gives each module a wrong __file__.
        group_name="_sandbox_vfs",
    )
    library = extensions[0]  # the others are stubs that import one module from it
    (c_file,) = map(Path, library.sources)
    sys.pycache_prefix = build_directory
    module_names = [path.removesuffix(".py").replace("/", ".") for path in paths]
    c_source = inject_docstrings(c_file.read_text(), module_names)
    if is_gcc:
        c_source = _TOP_LEVEL_DEFINITION.sub(rf"{_UNOPTIMIZED} \g<0>", c_source)
        library.extra_compile_args = [*library.extra_compile_args, *_GCC_OPTIONS]
        library.extra_link_args = library.extra_compile_args
    c_file.write_text(c_source)
    return extensions


def _can_compile(build_directory: str, attribute: str, options: list[str]) -> bool:
    """Return whether an extension builds with the function `attribute` and compiler `options`."""
    source = Path(build_directory, "probe.c")
    source.write_text(
        f"#include <Python.h>\n{attribute} PyMODINIT_FUNC PyInit_probe(void) {{ return NULL; }}\n"
    )
    options = [*options, "-Werror=attributes"] if attribute else options
    probe = Extension("probe", [str(source)], extra_compile_args=options, extra_link_args=options)
    distribution = Distribution({"ext_modules": [probe]})
    command = distribution.get_command_obj("build_ext")
    command.build_lib = command.build_temp = build_directory
    try:
        distribution.run_command("build_ext")
    except CCompilerError, ExecError, PlatformError:
        return False
    return True

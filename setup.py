"""Compiles the hot modules with mypyc when a wheel is built. The metadata is in pyproject.toml."""

import os
import sys
import tempfile

from setuptools import setup

if "bdist_wheel" in sys.argv:
    sys.path.insert(0, os.getcwd())
    from build_support.extensions import create_extensions

    # A new directory, so that nothing from an earlier build gets into the wheel.
    with tempfile.TemporaryDirectory() as build_directory:
        options = {"build_base": build_directory, "parallel": os.process_cpu_count()}
        setup(ext_modules=create_extensions(build_directory), options={"build": options})
else:
    # Editable installs stay uncompiled: a compiled module would hide edits to its source.
    setup()

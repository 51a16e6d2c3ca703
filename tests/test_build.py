"""The package is the expected build, and compilation preserves docstrings and signatures."""

import ast
import inspect
import os
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path

import pytest

import vfs

EXPECT_COMPILED = os.environ.get("VFS_EXPECT_COMPILED")


@cache
def parse_module(module_name):
    """Return the AST of `module_name`, whose source is installed next to the extension module."""
    path = Path(sys.modules[module_name].__file__)
    return ast.parse(path.with_name(path.name.partition(".")[0] + ".py").read_bytes())


def find_definitions(parent):
    """Return the class and function nodes in `parent` by name, except overloads and setters."""
    return {
        node.name: node
        for node in parent.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and not any(
            ast.unparse(decorator).endswith(("overload", ".setter"))
            for decorator in node.decorator_list
        )
    }


def iter_public_api():
    """Yield the name, object and AST node of each export and of its public members."""
    for export in vfs.__all__:
        value = getattr(vfs, export)
        if not (inspect.isclass(value) or inspect.isroutine(value)):
            continue
        node = find_definitions(parse_module(value.__module__))[value.__name__]
        yield export, value, node
        if inspect.isclass(value):
            for name, member in find_definitions(node).items():
                if not name.startswith("_"):
                    yield f"{export}.{name}", getattr(value, name), member


def get_source_parameters(function_node, module_name):
    """Return the parameters of `function_node`, with defaults evaluated in `module_name`."""
    arguments = ast.parse(f"def f({ast.unparse(function_node.args)}): ...").body[0].args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    namespace = vars(sys.modules[module_name])
    return get_parameters(eval(f"lambda {ast.unparse(arguments)}: 0", namespace))


def get_parameters(function):
    """Return the name, kind and default of each parameter of `function` but `self` and `cls`."""
    return [
        (parameter.name, parameter.kind, parameter.default)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]


def get_own_docstring(value):
    """Return the docstring of `value`. Unlike `inspect.getdoc`, ignore an inherited one."""
    return inspect.cleandoc(value.__doc__) if value.__doc__ else None


API = list(iter_public_api())
CALLABLES = [
    (name, value, function)
    for name, value, node in API
    if callable(value)
    and (function := find_definitions(node).get("__init__") if inspect.isclass(value) else node)
]


@pytest.mark.skipif(EXPECT_COMPILED is None, reason="VFS_EXPECT_COMPILED is not set")
def test_compiled_flag_matches_expected_build():
    assert vfs.COMPILED is {"0": False, "1": True}[EXPECT_COMPILED]


def test_package_has_py_typed_marker():
    assert files(vfs).joinpath("py.typed").is_file()


def test_module_docstrings_match_source():
    for name in [name for name in sys.modules if name.startswith("vfs.") and "__" not in name]:
        assert get_own_docstring(sys.modules[name]) == ast.get_docstring(parse_module(name)), name


@pytest.mark.parametrize(("name", "value", "node"), API, ids=[row[0] for row in API])
def test_docstring_matches_source(name, value, node):
    expected = ast.get_docstring(node)
    assert expected or "." in name, f"the export {name} has no docstring"
    assert get_own_docstring(value) == expected


@pytest.mark.parametrize(("name", "value", "node"), CALLABLES, ids=[row[0] for row in CALLABLES])
def test_signature_matches_source(name, value, node):
    module_name = getattr(vfs, name.partition(".")[0]).__module__
    assert get_parameters(value) == get_source_parameters(node, module_name)

"""Injects what mypyc omits from its C: docstrings, and signatures with computed defaults."""

import importlib
import inspect
import re
import runpy
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import partial

from mypyc.codegen.cstring import c_string_initializer
from mypyc.namegen import NameGenerator

# Where each kind of docstring goes in the generated C. "name" is the C name of what it documents.
_DOCSTRING = r'(?P<doc>NULL|"(?:[^"\\]|\\.)*")'
_SLOT_PATTERNS = {
    "module": rf'PyModuleDef_HEAD_INIT,\s+"(?P<name>[\w.]+)",\s+{_DOCSTRING}',
    "class": rf"CPyType_(?P<name>\w+)_template_ = \{{[^}}]*?\.tp_doc = PyDoc_STR\({_DOCSTRING}",
    "function": rf"\(PyCFunction\)CPyPy_(?P<name>\w+),[\w\s|]+, PyDoc_STR\({_DOCSTRING}",
    "property": rf"\(getter\)(?P<name>\w+),\s+(?:NULL|\(setter\)\w+),\s+{_DOCSTRING}",
}
_CLASS_ASSIGNMENT = r"CPyType_(?P<name>\w+) = \(PyTypeObject \*\)(?P<value>cpy_r_\w+);"
_END_OF_SIGNATURE = "\n--\n\n"


def inject_docstrings(c_source: str, module_names: list[str]) -> str:
    """Return `c_source` with the docstrings of the modules `module_names`, which it executes."""
    docstrings = {(kind, name): text for kind, name, text in _iter_docstrings(module_names)}

    def fill_slot(kind: str, slot: re.Match[str]) -> str:
        """Return the text of `slot` with the docstring of its `kind` and name, if there is one."""
        if (kind, slot["name"]) not in docstrings:
            return slot[0]
        literal = _format_c_string(docstrings.pop((kind, slot["name"])))
        return slot.string[slot.start() : slot.start("doc")] + literal

    for kind, pattern in _SLOT_PATTERNS.items():
        previous_count = len(docstrings)
        c_source = re.sub(pattern, partial(fill_slot, kind), c_source)
        if len(docstrings) == previous_count:
            sys.exit(f"error: mypyc's output has no slot for a {kind}: update _SLOT_PATTERNS")

    def assign_docstring(assignment: re.Match[str]) -> str:
        """Return the class `assignment`, followed by a statement that sets its `__doc__`."""
        docstring = docstrings.get(("class", assignment["name"]))
        if docstring is None:
            return assignment[0]
        literal = _format_c_string(docstring.rpartition(_END_OF_SIGNATURE)[2])
        arguments = f'{assignment["value"]}, "__doc__", PyUnicode_FromString({literal})'
        return f"{assignment[0]} PyObject_SetAttrString({arguments});"

    # The remaining classes, such as named tuples, are created at import and have no slot.
    return re.sub(_CLASS_ASSIGNMENT, assign_docstring, c_source)


def _iter_docstrings(module_names: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the kind, the C name and the docstring of each definition in `module_names`."""
    get_c_name = NameGenerator([module_names], separate=False).private_name
    importlib.import_module("vfs")  # first, or it would import the module that is being executed
    for module in module_names:
        # Importing would also run the parent package, which may need an optional dependency.
        namespace = runpy.run_path(module.replace(".", "/") + ".py", run_name=module)
        yield "module", module, namespace["__doc__"] or ""
        for name, value in list(namespace.items()):
            if inspect.isfunction(value) and value.__module__ == module:
                yield "function", get_c_name(module, name), _format_docstring(value)
            elif inspect.isclass(value) and value.__module__ == module:
                yield "class", get_c_name(module, name), _format_docstring(value)
                for key, member in list(vars(value).items()):
                    if isinstance(member, property):
                        c_name = get_c_name(module, f"{name}_get_{key}")
                        yield "property", c_name, member.__doc__ or ""
                    elif inspect.isfunction(function := getattr(member, "__func__", member)):
                        is_method = not isinstance(member, staticmethod)
                        docstring = _format_docstring(function, is_method=is_method)
                        yield "function", get_c_name(module, f"{name}.{key}"), docstring


def _format_docstring(definition: Callable[..., object], *, is_method: bool = False) -> str:
    """Return the signature and the docstring of `definition` in the form that CPython parses."""
    try:
        signature = inspect.signature(definition, annotation_format=Format.STRING)
    except ValueError:  # a class with the constructor of a builtin
        return definition.__doc__ or ""
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(inspect.Signature(parameters))
    if is_method:
        text = "($" + text[1:]
    return f"{definition.__name__}{text}{_END_OF_SIGNATURE}{definition.__doc__ or ''}"


def _format_c_string(text: str) -> str:
    """Return `text` as a C string literal."""
    return c_string_initializer(text.encode())

"""Evaluating an agent's TypeScript definition, and building the equivalent `Workspace`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from posixpath import dirname
from typing import TYPE_CHECKING, Any, Final

import vfs
from vfs.adapters.typescript import ComponentError, SourceError, UncaughtError
from vfs.adapters.typescript.component import LinkedComponent
from vfs.workspace.agent.modules import ENTRY_SPECIFIER, LIBRARY_MODULE, AgentModules
from vfs.workspace.errors import DefinitionError
from vfs.workspace.resources import Knowledge, Rule, Skill, Template, normalize_relative_path
from vfs.workspace.source import Checkout

if TYPE_CHECKING:
    from vfs.workspace.definition import Workspace

_RESOURCE_CLASSES: Final = {kind.kind: kind for kind in (Knowledge, Rule, Skill, Template)}
# Linking this fails, so it loads every module that is imported statically and evaluates none.
_LOADING_SOURCE: Final = f"""
import "{ENTRY_SPECIFIER}";
export {{ "not an export" as missing }} from "{LIBRARY_MODULE}";
"""
_EVALUATING_SOURCE: Final = f"""
import * as entry from "{ENTRY_SPECIFIER}";
import {{ __getDeclaration }} from "{LIBRARY_MODULE}";
export const getDeclaration = () => __getDeclaration(entry.default);
"""


def build_workspace[T: Workspace](workspace_class: type[T], checkout: Checkout, path: object) -> T:
    """Return a `workspace_class` for the agent that the module `path` of `checkout` exports."""
    entry_path = normalize_relative_path("path", path, "the repository")
    modules = AgentModules(vfs.FileSystem({"/": checkout.backend}), entry_path)
    match _evaluate_agent(modules):
        case {"instructions": instructions, "resources": dict(resources), **agent}:
            with _locate_errors(modules, agent, "resources", resources):
                workspace = workspace_class(
                    checkout,
                    package_dir=dirname(modules.entry_name)[1:] or ".",
                    resources=_create_resources(resources),
                    instructions=instructions,
                )
        case _:
            raise _make_tampering_error(modules.entry_name[1:])
    match agent.get("filesystem"):
        case None:
            return workspace
        case {"options": dict(options), **filesystem} if options.keys() <= {
            "cwd",
            "files",
            "skills",
            "packages",
        } and isinstance(skills := options.pop("skills", {}), dict):
            with _locate_errors(modules, filesystem, "skills", skills):
                return workspace.with_filesystem(skills=_create_resources(skills), **options)
        case _:
            raise _make_tampering_error(modules.entry_name[1:])


def _evaluate_agent(modules: AgentModules) -> Any:
    """Evaluate `modules`, and return the JSON declaration of the entry module's agent."""
    try:
        # The placeholders' names are complete only after every module has been loaded once.
        with suppress(SourceError):
            LinkedComponent(_LOADING_SOURCE, modules.import_module).close()
        with LinkedComponent(_EVALUATING_SOURCE, modules.import_module) as component:
            return component.call("getDeclaration")
    except UncaughtError as error:
        file = modules.find_file(error.stack)
        if error.name == "DefinitionError":
            raise DefinitionError(error.code, error.message, file) from None
        raise DefinitionError("source", f"evaluating it threw {error}", file) from None
    except ComponentError as error:
        raise DefinitionError("source", str(error), modules.find_file(str(error))) from None


def _create_resources(declarations: Mapping[str, object]) -> dict[str, Any]:
    """Return the resource for each of the JSON `declarations`, by alias."""
    resources = {}
    for alias, declaration in declarations.items():
        match declaration:
            case {"kind": str(kind), "module": str(module), "options": dict(options)}:
                try:
                    resources[alias] = _RESOURCE_CLASSES[kind](dirname(module) or ".", **options)
                except DefinitionError as error:
                    raise DefinitionError(error.field, error.rule, module) from None
                except KeyError, TypeError:
                    raise _make_tampering_error(module) from None
            case _:
                raise _make_tampering_error(None)
    return resources


@contextmanager
def _locate_errors(
    modules: AgentModules, call: Mapping[Any, Any], map_field: str, declarations: Mapping[str, Any]
) -> Iterator[None]:
    """Add a file to a `DefinitionError` from the block: the one of `modules` that made `call`.

    An error for one of `declarations`, the resources in `map_field`, also names its module.
    """
    try:
        yield
    except DefinitionError as error:
        if error.file is not None:
            raise
        field, _, subfields = error.field.partition(".")
        declaration = declarations.get(subfields.partition(".")[0]) if field == map_field else None
        suffix = "" if declaration is None else f" (declared in {declaration['module']})"
        file = modules.find_file(str(call.get("stack")))
        raise DefinitionError(error.field, error.rule + suffix, file) from None


def _make_tampering_error(file: str | None) -> DefinitionError:
    """Return the error for a declaration from `file` that the library cannot have produced."""
    rule = "the declaration is malformed, since the code modified JavaScript's built-in objects"
    return DefinitionError("source", rule, file)

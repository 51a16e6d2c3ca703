"""The copy of a run's resources that its saved overlay carries, so that resuming keeps them."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from posixpath import dirname
from typing import Any

import attrs

import vfs
from vfs.workspace.captured_resource import CapturedResource, capture_resources
from vfs.workspace.resources import Knowledge, Rule, Skill, Template
from vfs.workspace.source import make_checkout


def encode_snapshot(captured_resources: Mapping[str, CapturedResource]) -> str:
    """Return the declarations and the files of `captured_resources` as JSON text."""
    snapshot = {
        alias: {
            "kind": captured.resource.kind,
            "options": attrs.asdict(captured.resource, filter=attrs.filters.exclude("directory")),
            "files": {
                path: [b64encode(file.data).decode(), file.is_executable]
                for path, file in captured.files.items()
            },
        }
        for alias, captured in captured_resources.items()
    }
    return json.dumps(snapshot, default=str)


def decode_snapshot(snapshot: str) -> dict[str, CapturedResource]:
    """Return the resources in `snapshot`, validated as those of a new definition are.

    Raise `UnexpectedError` if it is malformed.
    """
    classes = {kind.kind: kind for kind in (Knowledge, Rule, Skill, Template)}
    fs = vfs.FileSystem({"/": (memory := vfs.Memory())})
    declarations: dict[str, dict[str, Any]] = {"resources": {}, "skills": {}}
    try:
        for alias, entry in json.loads(snapshot).items():
            field = "skills" if entry["kind"] == Skill.kind else "resources"
            declarations[field][alias] = classes[entry["kind"]](alias, **entry["options"])
            for path, (data, is_executable) in entry["files"].items():
                fs.mkdir(dirname(f"{alias}/{path}"), recursive=True)
                mode = 0o755 if is_executable else 0o644
                fs.write_file(f"{alias}/{path}", b64decode(data), permissions=mode)
        checkout = make_checkout("", memory)
        resources = capture_resources("resources", declarations["resources"], checkout, {})
        return resources | capture_resources("skills", declarations["skills"], checkout, resources)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OSError) as error:
        raise vfs.UnexpectedError("", f"the saved resources are corrupt: {error}") from None

"""An invoice-review workspace, with hard-coded tool calls in place of a model."""

from pathlib import Path

import vfs
from vfs.workspace import Knowledge, Rule, Skill, Template, Workspace

EXAMPLE_DIRECTORY = Path(__file__).parent
RESOURCE_DIRECTORY = EXAMPLE_DIRECTORY / "resources"

# With repo=..., these would be paths in the repository, pinned to a commit.
workspace = Workspace(
    package_dir=EXAMPLE_DIRECTORY / "agents/invoice",
    resources={
        "policy": Knowledge(RESOURCE_DIRECTORY / "knowledge/tax-policy", name="Tax policy"),
        "style": Rule(RESOURCE_DIRECTORY / "rules/invoice-style", name="Invoice style"),
        "summary": Template(
            RESOURCE_DIRECTORY / "templates/invoice-summary", name="Invoice summary"
        ),
    },
).with_filesystem(
    cwd=None,
    files={"invoice.txt": "Example Paper Ltd\noffice supplies\n250.00\n"},
    skills={"checks": Skill(RESOURCE_DIRECTORY / "skills/invoice-checks", name="Invoice checks")},
)

with workspace.open() as run:
    print(run.prompt, end="\n\n")
    print("Tools:", *(schema["name"] for schema in run.tools.schemas))

    supplier, category, subtotal = run.fs.read_file("invoice.txt", "utf8").splitlines()
    search_result = run.tools.call("resource_search", {"resource": "policy", "query": category})
    (match,) = search_result["matches"]
    location = {"resource": "policy", "path": match["path"], "offset": match["offset"]}
    percent = run.tools.call("resource_read", location)["text"].splitlines()[0].split(",")[1]

    total = f"{float(subtotal) * (1 + int(percent) / 100):.2f}"
    data = {"supplier": {"name": supplier}, "total": total}
    artifact = run.tools.call("template_fill", {"resource": "summary", "data": data})
    run.fs.write_file("checked.txt", f"VAT at {percent}%\n")

    print(f"Artifact {artifact['name']}:\n{run.artifacts[artifact['fileId']].data.decode()}")
    print("Changed:", *(change.path for change in vfs.diff(run.overlay)))

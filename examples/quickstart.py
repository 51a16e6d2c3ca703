"""Edit a copy of real source code through an overlay, review the changes, and commit them."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import vfs


def read_host_files(directory: Path) -> dict[Path, bytes]:
    """Return the content of each file below `directory`."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_as_guest(fs: vfs.FileSystem) -> None:
    """Make the calls that an agent would make on `fs`, including one that tries to escape."""
    vfs.seed(fs, {"notes/task.txt": "Rename py_make_scanner to make_python_scanner."})
    print("seed    notes/task.txt:", fs.read_file("notes/task.txt", "utf8"))

    source = fs.read_file("scanner.py", "utf8")
    print("read    scanner.py:", source.count("py_make_scanner"), "uses of py_make_scanner")

    fs.write_file("scanner.py", source.replace("py_make_scanner", "make_python_scanner"))
    print("edit    scanner.py")
    print("list   ", *fs.readdir("."))

    try:
        fs.read_file("../../outside.txt")
    except vfs.PathEscapesAuthorityError as error:
        print("reject ", error)
    else:
        raise SystemExit("the path outside the mounts was not rejected")


print(f"vfs is {'compiled' if vfs.COMPILED else 'uncompiled'}")
with TemporaryDirectory() as temporary_directory:
    project = Path(temporary_directory, "json")
    shutil.copytree(
        Path(json.__file__).parent, project, ignore=shutil.ignore_patterns("__pycache__")
    )
    original_files = read_host_files(project)

    overlay = vfs.Overlay(vfs.Host(project))
    print(f"mount   a copy of Python's json package, {project}, at /workspace")
    with vfs.FileSystem({"/": vfs.Memory(), "/workspace": overlay}, cwd="/workspace") as fs:
        edit_as_guest(fs)

    if read_host_files(project) != original_files:
        raise SystemExit("the host directory changed before the commit")
    print(f"host    all {len(original_files)} files are unchanged")

    print("diff")
    print(vfs.diff(overlay).patch().decode(), end="")

    print("commit ", *(change.path for change in vfs.commit(overlay)))
    if b"make_python_scanner" not in (project / "scanner.py").read_bytes():
        raise SystemExit("the commit did not reach the host directory")
    print("host    scanner.py now has the edit")

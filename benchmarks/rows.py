"""The rows of the results table: each row's workload, subjects and target."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import adapter
import attrs
import changes
import documents
import forks
import integrations
import peers
import processes
import program_runners
import programs
import stores
import streams
import tools
import typescript
import vfs_subjects
import workloads
import workspaces
from subject import Subject

OURS = "ours"
MEAN_SPEEDUP_TARGET = 5
MAX_PROGRAM_MEAN_SLOWDOWN = 2  # Against the disk.
MIN_PROGRAM_MEAN_SPEEDUP = 4  # Against the best of `OTHER_SANDBOXES`.
OTHER_SANDBOXES = {
    "fuse-overlayfs": program_runners.run_in_fuse_overlayfs,
    "sandlock": program_runners.run_in_sandlock,
}


@attrs.frozen
class Row:
    """One line of the results table: `workload` run on `subject` and on `peer_subjects`."""

    name: str  # Selected with -k, so it must not be a substring of another row's name.
    workload: Callable
    subject: Subject
    peer_subjects: Sequence[Subject]
    min_speedup: float | None = None  # The target; 1 / 2 allows twice the best peer's time.
    max_bytes: int | None = None  # The target of a row that reports bytes.
    max_pass_count: int | None = None  # For a row whose rounds take seconds.

    @property
    def subjects(self) -> dict[str, Subject]:
        """Every subject of the row by name, with `subject` under the name `OURS`."""
        return {OURS: self.subject} | {peer.name: peer for peer in self.peer_subjects}


@attrs.frozen
class ProgramRow:
    """One line of the table of programs. Of `subjects`, the first is ours and the second the base.

    The target is at most `max_ratio` times the base's seconds, or its bytes if `is_memory`.
    """

    name: str
    subjects: Mapping[str, programs.ProgramSubject]
    max_ratio: float
    is_memory: bool = False


def make_command_row(
    name: str, command: programs.Command, max_ratio: float, peer_runners: Mapping = OTHER_SANDBOXES
) -> ProgramRow:
    """Return the row `name`, which runs `command` in vfs, on the disk and with `peer_runners`."""
    runners = {OURS: program_runners.run_in_vfs, "disk": program_runners.run_on_disk}
    subjects = {key: command.make_subject(run) for key, run in {**runners, **peer_runners}.items()}
    return ProgramRow(f"program_{name}", subjects, max_ratio)


def make_multi_mount_subject(subject: Subject, make_mounts: Callable, mount_count: int) -> Subject:
    """Return `subject` with its files spread over `mount_count` mounts from `make_mounts`."""
    return attrs.evolve(
        subject,
        make_filesystem=lambda: make_mounts([f"/mnt/m{index}" for index in range(mount_count)]),
        make_path=lambda index: f"mnt/m{index % mount_count}/src/file{index}.py",
    )


def make_multi_mount_peers(mount_count: int) -> list[Subject]:
    """Return the peers that support mounts, each with `mount_count` mounts."""
    return [
        make_multi_mount_subject(peers.SANDFS, peers.make_sandfs_memory_mounts, mount_count),
        make_multi_mount_subject(peers.BASHKIT, peers.make_bashkit_mounts, mount_count),
        make_multi_mount_subject(peers.PYFILESYSTEM, peers.make_pyfilesystem_mounts, mount_count),
    ]


OPERATIONS = {
    "stat": workloads.stat_files,
    "exists_missing": workloads.check_missing_files,
    "read": workloads.read_files,
    "overwrite": workloads.overwrite_files,
    "create": workloads.create_files,
    "list_100": workloads.list_directories,
    "rename_file": workloads.rename_files,
    "rename_dir_1000": workloads.rename_directories,
    "mkdir_4_levels": workloads.create_directories,
    "walk_10000": workloads.walk_project,
    "remove_1000": workloads.remove_package,
}
PEERS_WITH_DIRECTORIES = [peer for peer in peers.IN_MEMORY if "mkdir" in peer.calls]
# Renaming the whole tree takes fsspec a minute.
UNCACHED_PATH_PEERS = [peer for peer in peers.IN_MEMORY if peer is not peers.FSSPEC]
RELATIVE_PEERS = [  # sandfs has no working directory.
    attrs.evolve(peer, path_prefix="") for peer in peers.IN_MEMORY if peer is not peers.SANDFS
]
MOUNTS = {
    mount_count: make_multi_mount_subject(
        vfs_subjects.MEMORY, vfs_subjects.make_mounted_filesystem, mount_count
    )
    for mount_count in (1, 100, 1_000, 10_000)
}
ONE_MOUNT = [attrs.evolve(MOUNTS[1], name="one_mount")]
KERNEL = [peers.KERNEL]
SANDFS = [peers.SANDFS]

# The geometric mean covers these rows.
MEMORY_ROWS = [
    Row(
        f"memory_{name}",
        workload,
        vfs_subjects.MEMORY,
        PEERS_WITH_DIRECTORIES if workload is workloads.create_directories else peers.IN_MEMORY,
        2,
    )
    for name, workload in OPERATIONS.items()
]

TIMED_ROWS = [
    *MEMORY_ROWS,
    Row("sandfs_stat", workloads.stat_files, vfs_subjects.MEMORY, SANDFS, 3),
    Row("sandfs_read", workloads.read_files, vfs_subjects.MEMORY, SANDFS, 3),
    Row("sandfs_missing", workloads.check_missing_files, vfs_subjects.MEMORY, SANDFS, 4),
    Row("fork_alone", forks.fork_filesystem, vfs_subjects.MEMORY, SANDFS, 1),
    Row("fork_and_read", forks.fork_and_read, vfs_subjects.MEMORY, SANDFS, 1),
    Row("fork_and_overwrite", forks.fork_and_overwrite, vfs_subjects.MEMORY, SANDFS, 2),
    Row("fork_and_create", forks.fork_and_create, vfs_subjects.MEMORY, SANDFS, 2),
    Row("fork_after_write", forks.overwrite_and_fork, vfs_subjects.MEMORY, SANDFS),
    Row("fork_1000_mounts", forks.fork_filesystem, MOUNTS[1_000], ONE_MOUNT, 1 / 2),
    Row("fork_1000_after_write", forks.overwrite_and_fork, MOUNTS[1_000], ONE_MOUNT),
    Row("event_stat", workloads.stat_files, vfs_subjects.OBSERVED, [vfs_subjects.MEMORY], 1 / 3),
    *(
        Row(
            f"lower_{lower_name}_{name}",
            workload,
            overlay,
            [peers.SANDFS_GIT if lower_name == "git" else peers.SANDFS_DIRECTORY],
            min_speedup if lower_name == "cached" else None,
        )
        for lower_name, overlay in vfs_subjects.LOWERS.items()
        for name, workload, min_speedup in [
            ("stat", partial(workloads.repeat_workload, workloads.stat_files), 2),
            ("read", partial(workloads.repeat_workload, workloads.read_files), 2),
            ("list", partial(workloads.repeat_workload, workloads.list_directories), 2),
            ("fork_write", partial(workloads.repeat_workload, forks.fork_and_overwrite), 1),
        ]
    ),
    Row(
        "changed_list_100",
        workloads.list_modified_directories,
        vfs_subjects.MEMORY,
        peers.IN_MEMORY,
    ),
    Row(
        "changed_walk_10000", workloads.walk_modified_project, vfs_subjects.MEMORY, peers.IN_MEMORY
    ),
    Row("path_unseen", workloads.stat_uncached_paths, vfs_subjects.MEMORY, UNCACHED_PATH_PEERS, 2),
    Row("path_relative", workloads.stat_files, vfs_subjects.RELATIVE_PATHS, RELATIVE_PEERS, 2),
    Row("path_link", workloads.stat_symlink_paths, vfs_subjects.MEMORY, KERNEL, 1),
    Row("path_dotdot", workloads.stat_dotdot_paths, vfs_subjects.MEMORY, KERNEL, 1),
    Row("mounts_1_stat", workloads.stat_files, MOUNTS[1], make_multi_mount_peers(1)),
    Row("mounts_100_stat", workloads.stat_files, MOUNTS[100], make_multi_mount_peers(100), 10),
    Row("mounts_10000_stat", workloads.stat_files, MOUNTS[10_000], ONE_MOUNT, 1 / 2),
    Row("mounts_100_resolve", workloads.resolve_mounts, MOUNTS[100], ONE_MOUNT),
    Row("mounts_10000_resolve", workloads.resolve_mounts, MOUNTS[10_000], ONE_MOUNT),
    Row("host_stat", workloads.stat_files, vfs_subjects.HOST, peers.CONFINED, 5),
    Row("host_read", workloads.read_files, vfs_subjects.HOST, peers.CONFINED, 5),
    Row("host_write", workloads.overwrite_files, vfs_subjects.HOST, peers.CONFINED, 5),
    Row("host_vs_os_stat", workloads.stat_files, vfs_subjects.HOST, KERNEL, 1 / 2.5),
    Row("host_vs_os_read", workloads.read_files, vfs_subjects.HOST, KERNEL, 1),
    Row("host_vs_os_write", workloads.overwrite_files, vfs_subjects.HOST, KERNEL),
    *(
        Row(
            f"overlay_{change_count}_{name}",
            partial(workloads.repeat_workload, OPERATIONS[name]),
            overlay,
            [vfs_subjects.HOST],
            1 / 1.2,
        )
        for change_count, overlay in vfs_subjects.OVERLAYS.items()
        for name in ("stat", "read")
    ),
    Row("stream_write_64mib", streams.write_large_file, vfs_subjects.MEMORY, KERNEL, 1),
    Row("stream_read_64mib", streams.read_large_file, vfs_subjects.MEMORY, KERNEL, 1),
    Row("append_100000_by_path", streams.append_by_path, vfs_subjects.MEMORY, KERNEL, 1),
    Row("append_100000_by_handle", streams.append_by_handle, vfs_subjects.MEMORY, KERNEL, 1),
    Row("append_100000_vs_buffer", streams.append_by_handle, vfs_subjects.MEMORY, [peers.BUFFERED]),
    *(
        Row(
            f"awaited_{name}",
            OPERATIONS[name],
            vfs_subjects.ASYNC_MEMORY,
            [vfs_subjects.MEMORY],
            1 / 2,
        )
        for name in ("stat", "exists_missing", "read", "overwrite", "list_100", "rename_file")
    ),
    Row(
        "fork_million",
        forks.fork_filesystem,
        vfs_subjects.MILLION_FILES,
        [vfs_subjects.THOUSAND_FILES],
        1 / 1.15,
    ),
    *(
        Row(
            f"review_{name}",
            workload,
            vfs_subjects.MILLION_FILES,
            [vfs_subjects.THOUSAND_FILES],
            1 / 2,
        )
        for name, workload in [
            ("diff", changes.diff_overlay),
            ("since", changes.diff_fork),
            ("commit", changes.commit_overlay),
        ]
    ),
    Row("review_to_host", changes.commit_overlay, vfs_subjects.HOST, []),
    Row("review_10000_to_disk", changes.commit_new_files, changes.COMMIT, [changes.RSYNC], 1 / 2),
    *(
        Row(name, workload, stores.COMMIT, [stores.S3FS], min_speedup, max_pass_count=2)
        for name, workload, min_speedup in [
            ("review_1000_to_s3", stores.upload_new_files, 1 / 2),
            ("review_edits_to_s3", stores.upload_changed_files, None),
        ]
    ),
    Row("save_10000", changes.save_archive, vfs_subjects.MEMORY_WITH_TMPFS, [peers.TAR], 1),
    *(
        Row(f"workspace_{name}", workload, workspaces.WORKSPACE, [workspaces.WORKTREE], min_speedup)
        for name, workload, min_speedup in [
            ("define", workspaces.define_and_open, 50),
            ("open", workspaces.reopen_workspace, 50),
            ("read_all", workspaces.read_all_files, 1 / 2),
            ("stat_all", workspaces.stat_all_files, None),
        ]
    ),
    *(
        Row(f"document_{name}", workload, documents.READER, [])
        for name, workload in documents.WORKLOADS.items()
    ),
    *(
        Row(f"adapter_{name}", workload, *adapter.make_subjects(), 2)
        for name, workload in OPERATIONS.items()
    ),
    *(
        Row(f"adapter_{name}", workload, *adapter.make_subjects(**calls), 2)
        for name, workload, calls in adapter.ALTERNATIVE_CALLS
    ),
    *(
        Row(f"search_{subject.name}_{name}", workload, subject, [tools.GREP], 1 / 3)
        for subject in (tools.HOST, tools.OVERLAY)
        for name, workload in tools.SEARCHES.items()
    ),
    *(
        Row(f"agent_{name}", workload, subject, [peer], min_speedup)
        for name, workload, subject, peer, min_speedup in integrations.iter_rows()
    ),
    *(
        Row(f"script_{name}", workload, vfs_subjects.MEMORY, [typescript.EMPTY_CALLBACK], 1 / 1.5)
        for name, workload in typescript.SMALL_FILE_WORKLOADS.items()
    ),
    *(
        Row(f"script_{name}", workload, vfs_subjects.MEMORY, [])
        for name, workload in typescript.OTHER_WORKLOADS.items()
    ),
    *(
        Row(f"tenfold_{name}", workload, vfs_subjects.TENFOLD_FILES, [vfs_subjects.MEMORY], 1 / 2)
        for name, workload in OPERATIONS.items()
    ),
]

SUBPROCESS_ROWS = [
    Row(
        "empty_file",
        processes.measure_empty_file_bytes,
        vfs_subjects.MEMORY,
        peers.IN_MEMORY,
        max_bytes=244,
    ),
    Row(
        "live_fork", processes.measure_fork_bytes, vfs_subjects.TENFOLD_FILES, [], max_bytes=65_536
    ),
    Row("state_after_reads", changes.measure_program_read_bytes, changes.COMMIT, [], max_bytes=0),
    Row(
        "command_start",
        processes.measure_startup_seconds,
        vfs_subjects.MEMORY,
        [peers.PYTHON],
        1 / 8,
    ),
    Row("import", processes.measure_import_seconds, vfs_subjects.MEMORY, [peers.FSSPEC], 2),
]

# The geometric means of programs cover these rows.
FILE_HEAVY_ROWS = [
    make_command_row("status", programs.STATUS, 1.5),
    make_command_row("grep", programs.GREP, 1.7),
    make_command_row("find", programs.FIND, 1.3),
    make_command_row("copy", programs.COPY, 2.5),
]

PROGRAM_ROWS = [
    make_command_row("true", programs.TRUE, 1.5),
    *FILE_HEAVY_ROWS,
    make_command_row("commit", programs.COMMIT, 1.3),
    make_command_row("pip_install", programs.PIP_INSTALL, 1.5, {}),
    make_command_row("npm_ci", programs.NPM_CI, 1.5, {}),
    make_command_row("test_suite", programs.TEST_SUITE, 1.5, {}),
    make_command_row("c_build", programs.C_BUILD, 1.5, {}),
    ProgramRow(
        "program_open_100000",
        {
            OURS: partial(programs.make_opening_probe, 100_000),
            "1,000 files": partial(programs.make_opening_probe, 1_000),
        },
        1.5,
    ),
    *(
        ProgramRow(
            f"program_state_{name}",
            {
                OURS: partial(make_probe, programs.CHANGED_FILE_COUNT),
                "empty state": partial(make_probe, 0),
            },
            3,
            is_memory=name == "memory",
        )
        for name, make_probe in [
            ("time", programs.make_state_time_probe),
            ("memory", programs.make_state_memory_probe),
        ]
    ),
    # These are last, because their sessions stay open.
    *(
        ProgramRow(
            f"program_session_{file_count}",
            {
                OURS: partial(programs.make_session_probe, file_count),
                "disk": programs.TRUE.make_subject(program_runners.run_on_disk),
            },
            1,
        )
        for file_count in (0, programs.CHANGED_FILE_COUNT)
    ),
]

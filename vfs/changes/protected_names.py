"""The names of the files that host tools execute, and the spellings that mean the same file."""

import re
from typing import Final

from vfs._util.gitignore.globs import fold_case
from vfs._util.paths import dirname, include_ancestors

# Each is protected in any directory, with everything below it.
PROTECTED_NAMES: Final = (
    *(".bash_aliases", ".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".bashrc.d"),
    *(".zlogin", ".zlogout", ".zprofile", ".zshenv", ".zshrc"),
    *(".cshrc", ".kshrc", ".login", ".logout", ".mkshrc", ".profile", ".tcshrc"),
    *(".config/fish", ".envrc", ".xinitrc", ".xprofile"),
    *(".config/git/config", ".gitconfig"),
    "pyvenv.cfg",  # It selects the interpreter that editors run and that the sandbox exposes.
    *(".idea", ".vscode/mcp.json", ".vscode/settings.json", ".vscode/tasks.json"),
    *(".zed/settings.json", ".zed/tasks.json"),
    *(".claude/agents", ".claude/commands", ".claude/hooks", ".claude/skills"),
    *(".claude/settings.json", ".claude/settings.local.json", ".mcp.json"),
    *(".codex/config.toml", ".cursor/hooks.json", ".cursor/mcp.json", ".gemini/settings.json"),
)
# The hooks of githooks(5).
HOOK_NAMES: Final = (
    *("applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist"),
    *("p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit"),
    *("post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update"),
    *("pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase"),
    *("pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout"),
    *("reference-transaction", "sendemail-validate", "update"),
)

_PROTECTED_PATH: Final = re.compile(
    "/(?:" + "|".join([re.escape(name) for name in (".git", *PROTECTED_NAMES)]) + ")/"
)
_PARENT_SUFFIXES: Final = tuple(
    ["/" + path for path in include_ancestors({dirname(name) for name in PROTECTED_NAMES})]
)
_ALIAS_SYNTAX: Final = re.compile(r"[:\\~]|[. ](?:/|\Z)")
# HFS+ ignores these code points. NTFS ignores a stream name, and Git ends a name at a backslash.
_IGNORED_TEXT: Final = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]|[:\\\\][^/]*")
_SHORT_NAME: Final = re.compile(r"([a-z]{1,6})~[0-9]+")


def fold_path(path: str) -> str:
    """Return one spelling for all that some filesystem takes for the same entry as `path`."""
    if path.isascii() and _ALIAS_SYNTAX.search(path) is None:
        return path.lower()
    return "/".join([_fold_name(name) for name in path.split("/")])


def has_protected_name(folded_path: str, is_symlink: bool) -> bool:
    """Return whether `folded_path`, a result of `fold_path`, is protected by its name alone.

    If `is_symlink`, so is a parent such as `.vscode`, which could point to any directory.
    """
    return (
        folded_path.endswith(".code-workspace")
        or _PROTECTED_PATH.search(f"/{folded_path}/") is not None
        or (is_symlink and f"/{folded_path}".endswith(_PARENT_SUFFIXES))
    )


def _fold_name(name: str) -> str:
    """Return the `fold_path` of the single component `name`. On NTFS, `GIT~1` means `.git`."""
    folded_name = fold_case(_IGNORED_TEXT.sub("", name)).rstrip(". ")
    short_name = _SHORT_NAME.fullmatch(folded_name)
    return "." + short_name[1] if short_name else folded_name or name

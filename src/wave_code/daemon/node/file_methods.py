"""The methods with which clients of the Node version work with files, branches and worktrees."""

import asyncio
import heapq
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated

from msgspec import Meta

from wave_code.daemon.method_table import MethodCall, Methods
from wave_code.daemon.node.shapes import Json
from wave_code.extensions.plugins.loading import load_plugins
from wave_code.extensions.registration import load_hooks
from wave_code.protocol.errors import WaveError
from wave_code.system.git import Git
from wave_code.system.paths import data_dir, git_branch, main_repo_root, private_dir
from wave_code.system.ripgrep import list_files
from wave_code.worktrees import lifecycle

FILE_METHODS = Methods()


@FILE_METHODS.add("searchFiles")
async def search_files(
    call: MethodCall,
    query: str = "",
    max_results: Annotated[int, Meta(ge=0)] = 10,
    workdir: str | None = None,
) -> Json:
    """Return the files and folders that match best, apart from what git ignores."""
    options, root = call.place(workdir)
    files = (await list_files(root, options.env)).names
    best = await asyncio.to_thread(_best_matches, files, query, max_results)
    return {
        "files": [
            {"path": name, "type": "directory" if name.endswith("/") else "file"} for name in best
        ]
    }


def _best_matches(files: Iterable[str], query: str, most: int) -> list[str]:
    """Rank paths that contain the query before those that only have its characters in order."""
    names = set(files)
    for folder in {name.rpartition("/")[0] for name in names} - {""}:
        path = PurePosixPath(folder)
        names |= {f"{one}/" for one in (path, *path.parents[:-1])}
    wanted = query.casefold()[:200]
    in_order = re.compile("".join(f"[^{re.escape(c)}]*+{re.escape(c)}" for c in wanted))
    matching = (name for name in names if in_order.match(name.casefold()))
    return heapq.nsmallest(
        most, matching, key=lambda name: (wanted not in name.casefold(), len(name), name)
    )


@FILE_METHODS.add("writeArtifactFile")
async def write_artifact_file(call: MethodCall, name: str, content_base64: bytes = b"") -> Json:
    """Save a file that the user has dropped on the client, and return where it is."""
    if (plain := PureWindowsPath(name).name) in ("", "..") or "\0" in plain:
        raise WaveError(f"{name!r} is not a file's name.")
    artifacts = data_dir(call.server.defaults.env) / "artifacts"

    def save() -> Path:
        path = Path(tempfile.mkdtemp(prefix="", dir=private_dir(artifacts)), plain)
        path.write_bytes(content_base64)
        return path

    return {"path": str(await asyncio.to_thread(save))}


@FILE_METHODS.add("listGitBranches")
async def list_git_branches(call: MethodCall, workdir: str | None = None) -> Json:
    config = await call.config(workdir)
    git = Git.for_user(config.root, config.command_env)
    names = await git.line("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    return {"branches": names.splitlines(), "current": git_branch(config.root) or None}


@FILE_METHODS.add("createWorktree")
async def create_worktree(
    call: MethodCall, workdir: str, name: str = "", base_branch: str | None = None
) -> Json:
    config = await call.config(workdir)
    hooks = load_hooks(config, load_plugins(config)[0])
    folder = (main_repo_root(config.root) or config.root) / ".wave" / "worktrees"
    existed = bool(name.strip()) and (folder / name.strip()).exists()
    worktree = await lifecycle.create_worktree(config, name.strip(), hooks, base=base_branch)
    return {
        "name": worktree.name,
        "path": str(worktree.path),
        "branch": worktree.branch,
        "repoRoot": str(worktree.main),
        "baseBranch": base_branch or git_branch(worktree.main),
        "isNew": not existed,
        "hookBased": worktree.hooked,
    }


@FILE_METHODS.add("removeWorktree")
async def remove_worktree(call: MethodCall, path: str, repo_root: str) -> Json:
    """Remove a worktree, unless it holds work that is nowhere else."""
    config = await call.config(repo_root)
    worktree = lifecycle.worktree_at(Path(path).resolve(), config.env)
    if worktree is None or worktree.path != Path(path).resolve():
        raise WaveError(f"{path} is not a worktree that Wave made.")
    said: list[str] = []
    hooks = load_hooks(config, load_plugins(config)[0])
    await lifecycle.leave_worktree(worktree, config.command_env, hooks, said.append)
    if os.path.exists(worktree.path):
        raise WaveError(" ".join(said) or f"{path} was kept.")
    return {"ok": True}

"""What a scan leaves for the next one, and the scratch folder in which it works."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code.checkpoints.findings import ScanState
from wave_code.checkpoints.snapshots import SnapshotStore, Tree
from wave_code.system.held_folders import abandoned_folders, held_folder, remove_held
from wave_code.system.paths import private_dir, project_dir

_DAY = 86_400  # seconds
_PARTS = (".scan", ".root", ".shared")  # of one cache


class _Cached(Struct, array_like=True):
    state: ScanState
    index: bytes
    shared: str = ""  # the name of the file that has most of the index, once git has split it


class ScanCache:
    """One folder's index and `ScanState`.

    A small file beside it names the folder. A folder beside it has the large part of the index,
    which seldom changes, and so is linked and not copied.
    """

    def __init__(self, store: SnapshotStore, root: Path) -> None:
        self._store, self._root = store, os.fsencode(root)
        self.path = store.path / "indexes" / f"{project_dir(store.path, root).name}.scan"
        self._shared = self.path.with_suffix(".shared")

    def check_out(self, index: Path) -> ScanState | None:
        """Write the cached index to `index`, and return the state that goes with it."""
        try:
            os.utime(self.path)  # pruning spares what is in use
            cached = _load(self.path)
            if cached.state.tree.root != self._root:
                return None
            if cached.shared:
                _link(self._shared / cached.shared, index.with_name(cached.shared))
        except (FileNotFoundError, msgspec.DecodeError):
            _sweep(self._store)
            return None
        if cached.index:
            index.write_bytes(cached.index)
        return cached.state

    def check_in(self, index: Path, state: ScanState) -> None:
        # Git leaves the replaced one too if the disk's clock is ahead.
        shared = max(index.parent.glob("sharedindex.*"), key=os.path.getmtime, default=None)
        content = index.read_bytes() if index.exists() else b""
        cached = _Cached(state, content, shared.name if shared else "")
        (copy := index.with_name("cache")).write_bytes(msgspec.msgpack.encode(cached))
        if not (label := self.path.with_suffix(".root")).exists():
            label.write_bytes(self._root)
        # If another session takes this one's file away, the next scan starts as a first one does.
        with suppress(FileNotFoundError):
            if shared:
                shared.replace(private_dir(self._shared) / shared.name)
            for other in self._shared.iterdir():
                if other.name != cached.shared:
                    other.unlink()
        copy.replace(self.path)

    def forget(self) -> None:
        forget_cache(self.path)


def cache_files(store: SnapshotStore) -> list[Path]:
    return list((store.path / "indexes").glob("*.scan"))


def cached_tree(cache: Path) -> Tree:
    """Return the tree that the next scan of a project starts from."""
    return _load(cache).state.tree


def forget_cache(cache: Path) -> None:
    cache.unlink(missing_ok=True)
    cache.with_suffix(".root").unlink(missing_ok=True)
    shutil.rmtree(cache.with_suffix(".shared"), ignore_errors=True)


@contextmanager
def scratch_folder(store: SnapshotStore) -> Iterator[Path]:
    """Yield a git folder for one scan, after removing those of scans that were killed."""
    for abandoned in abandoned_folders(store.path / "scans"):
        remove_held(abandoned)
    with held_folder(store.path / "scans") as folder:
        (folder / "objects" / "pack").mkdir(parents=True)
        (folder / "HEAD").write_bytes(b"ref: refs/heads/none\n")
        yield folder


def _load(cache: Path) -> _Cached:
    return msgspec.msgpack.decode(cache.read_bytes(), type=_Cached)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some disks have no hard links
        shutil.copyfile(source, target)


def _sweep(store: SnapshotStore) -> None:
    """Remove the caches of folders that are gone, and what earlier versions left behind."""
    for cache in cache_files(store):
        with suppress(OSError):
            if not os.path.isdir(cache.with_suffix(".root").read_bytes()):
                forget_cache(cache)
    for path in (*store.path.glob("indexes/*"), *store.path.glob("objects/pack/tmp_*")):
        with suppress(OSError):
            is_in_use = path.suffix in _PARTS and path.with_suffix(".scan").exists()
            if is_in_use or path.stat().st_mtime > time.time() - _DAY:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

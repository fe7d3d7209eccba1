"""Changing a file so that a crash, a full disk or a second writer loses nothing."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from kernreg.common.errors import InputError, warn

PathLike = str | os.PathLike[str]

PRIVATE = 0o640  # the mode of models, tables and reports, which may tell who ran what

_SILENT_WAIT = 5.0  # seconds
_ABANDONED_AFTER = 3600.0
# How a model and a report begin. Among the logs of a folder, they are passed over.
_OUR_OUTPUT = re.compile(rb"(?is)PK.{28}model\.json|<!doctype html")

_drafts: set[Path] = set()


def check_destination(path: PathLike, *inputs: PathLike) -> None:
    """Fail before long work if `path` cannot be written, or would replace one of the inputs."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"{path} is a folder: name a file to write")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not _is_device(path) and not os.access(target.parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: the folder {target.parent} is not writable")
    if any(_is_read_from(target, Path(source).expanduser()) for source in inputs):
        raise InputError(f"{path} is also an input, which would be lost: choose another name")


def _is_read_from(file: Path, source: Path) -> bool:
    """Whether reading `source`, which may be a folder or `-`, reads this file."""
    if not file.is_file():
        return file == source.resolve() and not file.exists()
    if not source.is_dir():
        with suppress(OSError):
            return os.path.samestat(file.stat(), os.stat(0 if str(source) == "-" else source))
        return False
    with open(file, "rb") as content:
        if _OUR_OUTPUT.match(content.read(64)):
            return False
    return any(found.is_file() and found.samefile(file) for found in source.rglob("*"))


@contextmanager
def replacing(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is whole and on disk.

    A new file gets `mode` less the umask, and a replaced one keeps its own.
    """
    if _is_device(path):
        with open(path, "wb") as device:  # a pipe or /dev/null must not be renamed over
            yield device
        return
    target = Path(os.path.realpath(path))  # write through a link, and keep the link
    draft = beside(target, f"{os.urandom(4).hex()}.tmp")
    _drafts.add(draft)
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            _copy_access(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), draft):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def discard_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_drafts):
        with suppress(OSError):
            draft.unlink()


@contextmanager
def locked(path: PathLike, *, wait: bool = True) -> Iterator[None]:
    """Hold `path` against other kernreg processes; the system frees the lock if we are killed.

    Without `wait`, raise TimeoutError if another holds it.
    """
    from filelock import FileLock, Timeout

    if _is_device(path):
        yield
        return
    target = Path(os.path.realpath(path))
    # Whoever may write in the folder may replace the file, and so must be able to lock it.
    lock = FileLock(beside(target, "lock"), mode=target.parent.stat().st_mode & 0o666 | 0o600)
    try:
        held = lock.acquire(timeout=_SILENT_WAIT if wait else 0)
    except Timeout:
        if not wait:
            raise
        warn(f"waiting for another kernreg to finish with {path}")
        held = lock.acquire()
    with held:
        _remove_abandoned_drafts(target)
        yield


def _is_device(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def beside(target: Path, ending: str) -> Path:
    """The path of a hidden file of its own, whose name stays within 255 bytes in any script."""
    name = target.name
    if len(name) > 55:
        name = f"{name[:52]}-{hashlib.blake2b(os.fsencode(name), digest_size=8).hexdigest()}"
    return target.with_name(f".{name}.{ending}")


def _copy_access(old: Path, new: Path) -> None:
    """As far as we are allowed: root's nightly update must not lock the owner out."""
    with suppress(OSError):
        status = old.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError, AttributeError):
                os.chown(new, owner, group)
        shutil.copymode(old, new)


def _remove_abandoned_drafts(target: Path) -> None:
    """Those of killed writers. A recent one may belong to a `save`, which takes no lock."""
    draft_name = re.compile(re.escape(beside(target, "").name) + r"[0-9a-f]{8}\.tmp")
    with suppress(OSError):
        for name in filter(draft_name.fullmatch, os.listdir(target.parent)):
            draft = target.with_name(name)
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                draft.unlink()

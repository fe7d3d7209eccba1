"""Changing a file so that a crash, a full disk or a second writer loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kernreg.errors import InputError

PathLike = str | os.PathLike[str]


def check_destination(path: PathLike, *inputs: PathLike) -> None:
    """Fail before long work if `path` cannot be written, or would replace one of the inputs."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"{path} is a folder: name a file to write")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if any(target == Path(os.path.realpath(source)) for source in inputs):
        raise InputError(f"{path} is also an input, which would be lost: choose another name")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is whole and on disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:  # a pipe or /dev/null must not be renamed over
            yield device
        return
    target = Path(os.path.realpath(path))  # write through a link, and keep the link
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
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


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Hold `path` against other kernreg processes; the system frees the lock if we are killed."""
    from filelock import FileLock

    target = Path(os.path.realpath(path))
    with FileLock(target.with_name(f".{target.name[:100]}.lock")):
        yield

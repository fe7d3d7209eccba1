"""Machine code kept on disk between processes.

Numba's own cache misses edits to a callee in another file, ignores a filled cache that it cannot
write to, and numbers its files, which nodes with different processors on one file system race
for. Here an entry is one file, named by a digest of all that its code depends on.
"""

import hashlib
import logging
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from kernreg.common.files import replacing
from kernreg.common.lazy import cached_property
from kernreg.common.optional import numba

_FOLDER = Path(__file__).parent
_DIGEST_BYTES = hashlib.sha256().digest_size
_PACKAGE = "kernreg.compute"
_IMPORTS = re.compile(r"^[ \t]*(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)
# How a change in Numba's private interface shows. It must cost a compilation, and no more.
_CHANGED_INTERFACE = (ImportError, AttributeError, TypeError, KeyError)
_CHECKED_RELEASE = (0, 68)

_log = logging.getLogger(__name__)
only_cached = ContextVar("only_cached", default=False)


class NotCached(Exception):
    """Under `only_cached`, in place of compiling."""


def cache_folders() -> list[Path]:
    """All are read; the first that can be written takes new entries."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "kernreg")]
    beside_source = _FOLDER / "__pycache__"
    return [beside_source, Path(home, "kernreg")] if os.path.isabs(home) else [beside_source]


def writable_folder() -> Path | None:
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder):
                return folder
    return None


class DiskCache:
    """Stands in for a dispatcher's null cache, to which it leaves all but loading and saving."""

    def __init__(self, function: Callable[..., Any], suffix: str = "") -> None:
        source = Path(function.__code__.co_filename)
        self._name, self._null_cache = f"{source.stem}.{function.__name__}{suffix}", None
        # Taken at import: after an upgrade under a running process, the file holds other code.
        self._source = function.__module__, _source_digest(source)

    def attach(self, dispatcher: Any) -> None:
        """Unless the kernel has no source file, as in a frozen program."""
        with suppress(*_CHANGED_INTERFACE):
            if self._source[1]:
                self._null_cache, dispatcher._cache = dispatcher._cache, self

    @cached_property
    def may_hold_code(self) -> bool:
        """Whether there is any entry of this name, so that it is worth importing Numba to look."""
        return any(any(folder.glob(f"{self._name}.*.nbc")) for folder in cache_folders())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._null_cache, name)

    def load_overload(self, *arguments: Any, **options: Any) -> Any:
        with suppress(*_CHANGED_INTERFACE):
            if (result := self._load(*arguments, **options)) is not None:
                return result
        if only_cached.get():
            raise NotCached
        _log.debug("compiling %s", self._name)
        return None

    def save_overload(self, *arguments: Any, **options: Any) -> None:
        with suppress(*_CHANGED_INTERFACE):
            self._save(*arguments, **options)

    def _load(self, sig: Any, target_context: Any) -> Any:
        rebuild = import_module("numba.core.compiler").CompileResult._rebuild
        for folder in cache_folders():
            with suppress(OSError):
                entry = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                digest, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
                if hashlib.sha256(payload).digest() == digest:
                    _prepare_to_load(target_context, payload)
                    # Numba's serialised code, as trusted as the .pyc files beside it.
                    return rebuild(target_context, *pickle.loads(payload))
        return None

    def _save(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        payload = import_module("numba.core.serialize").dumps(cres._reduce())
        for folder in cache_folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig, cres.codegen)) as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                return

    def _file_name(self, sig: Any, codegen: Any) -> str:
        versions = numba.version_info.string, sys.version_info[:2], codegen.magic_tuple()
        settings = [vars(numba.config)[name] for name in ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE")]
        key = repr((str(sig), versions, settings, self._source)).encode()
        return f"{self._name}.{hashlib.sha256(key).hexdigest()[:24]}.nbc"


def _prepare_to_load(context: Any, code: bytes) -> None:
    """Define the symbols that cached machine code needs.

    `refresh` also imports all that Numba can compile, with SciPy: half a second of every command.
    A missing symbol would abort the process, so the short cut is for the release it was checked on.
    """
    if numba.version_info.short == _CHECKED_RELEASE and b"_numba_hashsecret" not in code:
        import_module("numba.core.runtime").rtsys.initialize(context)
    else:
        context.refresh()


@cache
def _source_digest(source: Path) -> str | None:
    """Covers a file and the files of this package that it imports, at any depth."""
    if not source.is_file():
        return None
    reached, waiting = {source}, [source]
    while waiting:
        imported = _read_source(waiting.pop())[1] - reached
        reached |= imported
        waiting += imported
    return hashlib.sha256(b"".join(_read_source(path)[0] for path in sorted(reached))).hexdigest()


@cache
def _read_source(source: Path) -> tuple[bytes, set[Path]]:
    """A file's digest, and the files of this package that its import statements name."""
    text = source.read_bytes()
    folders = source.parent.relative_to(_FOLDER).parts if source.is_relative_to(_FOLDER) else ()
    modules = set()
    for parent, names in _IMPORTS.findall(text.decode()):
        prefix = f"{resolve_name(parent, '.'.join([_PACKAGE, *folders]))}." if parent else ""
        modules |= {prefix[:-1], *(prefix + name for name in re.findall(r"[\w.]+", names))}
    ours = [name.split(".")[2:] for name in modules if name.startswith(f"{_PACKAGE}.")]
    stems = [_FOLDER.joinpath(*parts) for parts in ours]
    files = {path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py")}
    return hashlib.sha256(text).digest(), {path for path in files if os.path.isfile(path)}

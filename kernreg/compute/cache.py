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
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from kernreg.files import replacing

_FOLDER = Path(__file__).parent
_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORTS = re.compile(rb"^from kernreg\.compute(?:\.(\w+)| import (\([^)]*|.*))", re.MULTILINE)

_log = logging.getLogger(__name__)


def cache_folders() -> list[Path]:
    """All are read; the first that can be written takes new entries."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if chosen := vars(numba.config)["CACHE_DIR"]:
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


class DiskCache(NullCache):
    """Raises OSError for a function without a source file, as in a frozen program."""

    def __init__(self, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        self._name = f"{source.stem}.{function.__name__}"
        # Taken at import: after an upgrade under a running process, the file holds other code.
        self._source = _source_digest(source)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for folder in cache_folders():
            with suppress(OSError):
                entry = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                digest, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
                if hashlib.sha256(payload).digest() == digest:
                    # Numba's serialised code, as trusted as the .pyc files beside it.
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        _log.debug("compiling %s", self._name)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        payload = dumps(cres._reduce())
        for folder in cache_folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig, cres.codegen)) as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                return

    def _file_name(self, sig: Any, codegen: Any) -> str:
        versions = numba.__version__, sys.version_info[:2], codegen.magic_tuple()
        settings = [vars(numba.config)[name] for name in ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE")]
        key = repr((str(sig), versions, settings, self._source)).encode()
        return f"{self._name}.{hashlib.sha256(key).hexdigest()[:24]}.nbc"


@cache
def _source_digest(source: Path) -> str:
    """Covers a file and the kernel files that it imports, at any depth."""
    text = source.read_bytes()
    names = re.findall(rb"\w+", b" ".join(part for m in _IMPORTS.findall(text) for part in m))
    imported = (_FOLDER / f"{name.decode()}.py" for name in names)
    digests = [_source_digest(path) for path in imported if path.exists()]
    return hashlib.sha256(text + "".join(digests).encode()).hexdigest()

"""The model file: a zip of one JSON document and its .npy arrays. See docs/model-file.md."""

import json
import math
import struct
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib import format as npy

from kernreg.common.errors import InputError
from kernreg.common.files import PRIVATE, PathLike, replacing

State = dict[str, Any]

FORMAT = "kernreg-model"
FORMAT_VERSION = 3
MAX_ARRAYS = 1_000_000
MAX_DOCUMENT_BYTES = 1 << 28
MAX_EXPANSION = 200  # we store members as they are; this leaves room for a file zipped anew

_DOCUMENT = "model.json"
_READ_BYTES = 1 << 17  # stays in the cache between its checksum and its copy
_LONGEST_EMPTY_AXIS = 1 << 20


class Storable:
    """Gives `save` to a model that can state itself as JSON values and arrays."""

    kind: ClassVar[str]
    # What the command line needs to use the model again, such as the name of the target column.
    notes: Mapping[str, Any] = MappingProxyType({})

    def to_state(self) -> State:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State) -> Self:
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the model for `kernreg.load`. An old file stays whole until the new one is."""
        state = self.to_state()
        try:
            with np.errstate(all="ignore"):
                self.from_state(state)
        except (ValueError, ArithmeticError) as error:
            raise InputError(
                f"{path} is left as it was, since the new model would not open: {error}"
            ) from error
        write_model(path, self.kind, state, dict(self.notes))


def write_model(path: PathLike, kind: str, state: State, notes: State) -> None:
    arrays: list[np.ndarray] = []
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "kind": kind,
        "notes": notes,
        "state": _flatten(state, arrays),
    }
    text = json.dumps(document, allow_nan=False).encode()
    if len(arrays) > MAX_ARRAYS or len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: the model has too many groups or categories for one file")
    with replacing(path, PRIVATE) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


def read_model(path: PathLike) -> tuple[str, int, State, State]:
    """The kind, format version, state and notes. Zip's checksums reveal altered bytes."""
    with open(path, "rb") as file:
        if not (start := file.read(2)):
            raise InputError(f"{path} is empty; `kernreg fit` writes a model")
        if start != b"PK":
            raise InputError(f"{path} is not a kernreg model; `kernreg fit` writes one")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_limits(archive, file.seek(0, 2))
                with archive.open(_DOCUMENT) as member:  # without a size, read() unpacks it all
                    document = json.loads(member.read(archive.getinfo(_DOCUMENT).file_size))
                _check_version(document)
                state = _unflatten(document["state"], archive, set())
                return str(document["kind"]), document["version"], state, dict(document["notes"])
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from error


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def _check_limits(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    if _DOCUMENT not in archive.namelist():
        raise InputError(f"is damaged or not a kernreg model: it has no {_DOCUMENT}")
    if len(members) > MAX_ARRAYS + 1:
        raise InputError(f"has more than the limit of {MAX_ARRAYS:,} arrays")
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise InputError("is damaged: it uses an unknown compression")
    if sum(member.file_size for member in members) > MAX_EXPANSION * file_size:
        raise InputError(f"unpacks to more than the limit of {MAX_EXPANSION} times its size")
    if archive.getinfo(_DOCUMENT).file_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"has a {_DOCUMENT} above the limit of {MAX_DOCUMENT_BYTES:,} bytes")


def _check_version(document: State) -> None:
    if document["format"] != FORMAT:
        raise InputError("is not a kernreg model")
    if type(document["version"]) is not int or document["version"] < 1:
        raise ValueError("it has no valid format version")
    if document["version"] > FORMAT_VERSION:
        raise InputError(
            f"has the newer format version {document['version']}, and this kernreg reads up to "
            f"{FORMAT_VERSION}: upgrade kernreg"
        )


def _flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """Plain JSON, with markers for arrays and for floats that JSON cannot spell."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            raise TypeError(f"only numeric arrays can be stored, not {value.dtype}")
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if isinstance(value, dict):
        # A key may be a user's text, which must not be mistaken for a marker.
        return {
            f"${key}" if key.startswith("$") else key: _flatten(item, arrays)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [item if type(item) is str else _flatten(item, arrays) for item in value]
    return value


def _unflatten(value: Any, archive: zipfile.ZipFile, taken: set[int]) -> Any:
    if isinstance(value, list):
        return [item if type(item) is str else _unflatten(item, archive, taken) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$array" in value:
        number = int(value["$array"])
        if number in taken:
            raise ValueError(f"array {number} is used twice")
        taken.add(number)
        return _read_array(archive, f"{number}.npy")
    return {key.removeprefix("$"): _unflatten(item, archive, taken) for key, item in value.items()}


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} has an unknown .npy version")
        shape, fortran_order, dtype = npy.read_array_header_1_0(member)
        size = math.prod(shape) * dtype.itemsize
        # Checked before anything is allocated, as the header may claim any shape.
        expected = archive.getinfo(name).file_size - member.tell()
        if dtype.kind not in "biuf" or fortran_order or size != expected:
            raise ValueError(f"{name} does not match its header")
        if max(shape, default=0) > max(size, _LONGEST_EMPTY_AXIS):
            raise ValueError(f"{name} is empty, but claims the shape {shape}")
        raw = np.empty(size, np.uint8)
        for start in range(0, size, _READ_BYTES):
            raw[start : start + _READ_BYTES] = np.frombuffer(member.read(_READ_BYTES), np.uint8)
    return raw.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)

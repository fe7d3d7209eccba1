"""Model files that are sound as zip archives, but wrong in one value or one array."""

import io
import json
import zipfile

import numpy as np

_GONE = object()
_VALUES = (_GONE, None, True, "x", "", -1, 0, 3, 0.5, 10**30, 1e308, [], [[7]], {}, {"x": 1})
_VALUES += ({"$float": "nan"}, {"$float": "-inf"})


def _with_one(array, value):
    changed = array.copy()
    changed.flat[array.size // 2 : array.size // 2 + 1] = value
    return changed


def _extreme(array, which):
    return getattr(
        np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype), which
    )


_ARRAY_CHANGES = {
    "empty": lambda a: a[:0],
    "shorter": lambda a: a[:-1],
    "narrower": lambda a: a[..., :-1],
    "longer": lambda a: np.concatenate([a, a]),
    "deeper": lambda a: a[..., None],
    "flat": np.ravel,
    "scalar": lambda a: np.array(1, a.dtype),
    "reversed": np.flip,
    "zeros": np.zeros_like,
    "negated": lambda a: ~a if a.dtype == bool else -a,
    "booleans": lambda a: a != 0,
    "floats": lambda a: a + 0.5,
    "all NaN": lambda a: np.full(a.shape, np.nan),
    "one NaN": lambda a: _with_one(a.astype(float), np.nan),
    "one infinite": lambda a: _with_one(a.astype(float), np.inf),
    "one larger": lambda a: _with_one(a, 100),
    "one largest": lambda a: _with_one(a, a.dtype == bool or _extreme(a, "max")),
    "one least": lambda a: _with_one(a, a.dtype != bool and _extreme(a, "min")),
    "all large": lambda a: np.full_like(a, 100 if a.itemsize < 4 else 2e9),
}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def npy_bytes(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def faults_of(members):
    """Every pair of a place in the document and something to put there."""
    for place, value in _places(json.loads(members["model.json"]), ()):
        yield from ((place, wrong) for wrong in _VALUES)
        if isinstance(value, dict) and "$array" in value:
            yield from ((place, name) for name in _ARRAY_CHANGES)


def with_fault(members, place, wrong):
    parent = document = json.loads(members["model.json"])
    for key in place[:-1]:
        parent = parent[key]
    if isinstance(wrong, str) and wrong in _ARRAY_CHANGES:
        name = f"{parent[place[-1]]['$array']}.npy"
        changed = _ARRAY_CHANGES[wrong](np.load(io.BytesIO(members[name])))
        return members | {name: npy_bytes(np.asarray(changed, order="C"))}
    if wrong is _GONE:
        del parent[place[-1]]
    else:
        parent[place[-1]] = wrong
    return members | {"model.json": json.dumps(document)}


def _places(value, place):
    if place:
        yield place, value
    if isinstance(value, list):
        for position in sorted({0, len(value) - 1} if value else ()):
            yield from _places(value[position], (*place, position))
    elif isinstance(value, dict) and "$array" not in value:
        for key, item in value.items():
            yield from _places(item, (*place, key))

"""A wrong file gets an InputError that names it. No file makes a kernel crash."""

import io
import json
import pickle
import random
import sys
import tracemalloc
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from damage import faults_of, members_of, npy_bytes, with_fault, write_zip
from hosting import in_a_fresh_process
from saved_models import FOLDER, SAVED, answers, case_of, teach

import kernreg
from kernreg import InputError
from kernreg.common import model_file

each_model = pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")
SMALL = FOLDER / "v1" / "mle.kernreg"


@each_model
def test_a_file_cut_anywhere_is_refused(path, tmp_path):
    whole, cut = path.read_bytes(), tmp_path / "cut"
    for length in (0, 1, 2, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 40)):
        cut.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut is (empty|not a kernreg|damaged or cut short)"):
            kernreg.load(cut)


@each_model
def test_a_flipped_bit_is_refused_or_changes_nothing(path, tmp_path):
    whole, draw, altered, refused = path.read_bytes(), random.Random(0), tmp_path / "altered", 0
    kernreg.load(path).save(tmp_path / "sound")
    for _ in range(60):
        content = bytearray(whole)
        content[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        altered.write_bytes(content)
        try:
            kernreg.load(altered).save(altered)
        except InputError as error:
            refused += str(altered) in str(error)
        else:  # a bit that zip does not check, such as one of a date
            assert altered.read_bytes() == (tmp_path / "sound").read_bytes()
    assert refused > 30


def assert_usable(found):
    """Every number is finite. A job's amounts may be null, and are otherwise not negative."""
    for column, values in found.items():
        numbers = [value for value in values if isinstance(value, float)]
        assert np.isfinite(numbers).all(), column
        assert "basis" not in found or min(numbers, default=0) >= 0, column


@in_a_fresh_process
def test_a_sound_zip_with_wrong_content_is_refused_or_works():
    warnings.simplefilter("ignore")
    for path in SAVED:
        members, case, refused, used = members_of(path), case_of(path), 0, 0
        for place, wrong in random.Random(0).sample(list(faults_of(members)), 40):
            write_zip("model", with_fault(members, place, wrong))
            try:
                try:
                    model = kernreg.load("model")
                except InputError:
                    refused += 1
                    continue
                with suppress(InputError):  # such as a renamed column, which the queries lack
                    assert_usable(answers(model, case))
                    assert_usable(answers(teach(model, case), case))
                    used += 1
            except Exception:
                print(path.name, place, wrong, file=sys.stderr)
                raise
        assert refused > 0 and used > 0, path


def with_document(**changes):
    members = members_of(SMALL)
    return members | {"model.json": json.dumps(json.loads(members["model.json"]) | changes)}


def with_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return members_of(SMALL) | {"0.npy": file.getvalue()}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (with_document(version=model_file.FORMAT_VERSION + 1, state=0), "newer .* upgrade kernreg"),
        (with_document(version=0), "no valid format version"),
        (with_document(kind="forest"), "kind 'forest'; upgrade kernreg"),
        (with_document(format="other"), "not a kernreg model"),
        (with_document(notes={"target": 7}), "damaged"),
        (with_document(state=[{"$array": 0}] * 2), "array 0 is used twice"),
        ({"xl/workbook.xml": "<workbook/>"}, "not a kernreg model"),
        ({"model.json": "[" * 100_000}, "damaged"),
        (with_header((10**12,)), "does not match its header"),
        (with_header((10**12, 0)), "claims the shape"),
        (members_of(SMALL) | {"0.npy": npy_bytes(np.array([{}]))}, "does not match its header"),
    ],
)
def test_the_message_names_the_cause(members, message, tmp_path):
    with pytest.raises(InputError, match=message):
        kernreg.load(write_zip(tmp_path / "model", members))


def test_a_pickle_is_not_opened(tmp_path, run_cli):
    (tmp_path / "model").write_bytes(pickle.dumps(kernreg.MLEEstimator()))
    outcome = run_cli("predict", tmp_path / "model", "-")
    assert outcome.exit_code == 2
    assert "is not a kernreg model" in outcome.stderr


@pytest.mark.parametrize("honest", [True, False])
def test_a_zip_bomb_is_refused_without_being_unpacked(honest, tmp_path):
    bomb = write_zip(tmp_path / "bomb", {"model.json": b" " * 30_000_000}, zipfile.ZIP_DEFLATED)
    if not honest:
        true_size, claimed = (size.to_bytes(4, "little") for size in (30_000_000, 100))
        bomb.write_bytes(bomb.read_bytes().replace(true_size, claimed))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit of 200 times" if honest else "damaged"):
            kernreg.load(bomb)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("limit", ["MAX_ARRAYS", "MAX_DOCUMENT_BYTES"])
def test_what_could_not_be_read_is_not_written(limit, tmp_path, monkeypatch):
    model = kernreg.load(SMALL)
    monkeypatch.setattr(model_file, limit, 2)
    with pytest.raises(InputError, match="the limit of 2"):
        kernreg.load(SMALL)
    with pytest.raises(InputError, match="too many"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@each_model
def test_a_file_zipped_anew_with_compression_opens(path, tmp_path):
    packed = write_zip(tmp_path / "model", members_of(path), zipfile.ZIP_DEFLATED)
    case = case_of(path)
    assert answers(kernreg.load(packed), case) == answers(kernreg.load(path), case)


def test_names_that_look_like_markers_stay_text(tmp_path):
    X = pd.DataFrame({"$array": ["$array", "$float", "$$array"] * 2})
    model = kernreg.GroupedRegressor("$array", kernreg.MLEEstimator()).fit(X, np.arange(6))
    model.save(tmp_path / "model")
    assert kernreg.load(tmp_path / "model").predict(X).tolist() == [1.5, 2.5, 3.5] * 2


def test_an_old_library_is_named_and_the_model_is_not_blamed(monkeypatch):
    monkeypatch.delattr(np, "errstate")  # as if it came with a later release
    with pytest.raises(InputError, match="is damaged"):
        kernreg.load(SMALL)
    monkeypatch.setattr(np, "__version__", "1.9.3")
    with pytest.raises(ImportError, match=r"found 1\.9\.3: pip install 'numpy>="):
        kernreg.load(SMALL)


def test_a_model_of_another_class_than_expected_is_refused():
    assert kernreg.load(SMALL, kernreg.MLEEstimator).n_ > 0
    with pytest.raises(InputError, match="holds a MLEEstimator, not a JobPredictor"):
        kernreg.load(SMALL, kernreg.JobPredictor)

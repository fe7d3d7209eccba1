import pickle

import pytest

from kernreg import DataWarning, InputError, MLEEstimator
from kernreg.common.errors import collected_warnings
from kernreg.distributed.messages import added_up, rows_counted_from
from kernreg.formats.reading import read_table

ROWS = [f"{n},{n},10,{n % 7},5" for n in range(1, 61)]
ROWS[22], ROWS[25], ROWS[50] = "23,soon,10,1,5", "26,1,2,3,4,5,6", "51,later,10,1,0"
ROWS[30], ROWS[55] = "31,1,10,1,-7", "56,1,10,1,-9"


def _read(path, rows):
    path.write_text("job_id,runtime,cpu_time,events,hs06\n" + "\n".join(rows) + "\n")
    with collected_warnings() as found:
        size = len(read_table(path))
    return pickle.loads(pickle.dumps(found)), size


def test_partitions_add_up_to_the_warnings_of_the_whole_table(tmp_path):
    path = tmp_path / "jobs.csv"
    whole, _ = _read(path, ROWS)
    parts = [_read(path, ROWS[start : start + 20]) for start in (0, 20, 40)]
    added = {warning.kind: warning for warning in added_up(*zip(*parts, strict=True))}
    assert {warning.kind: (warning.place, warning.count) for warning in whole} == {
        kind: (warning.place, warning.count) for kind, warning in added.items()
    }
    assert (added["stray_values"].place, added["stray_values"].count) == ("runtime", 2)
    assert "skipped 1 row of 60" in str(added["skipped_rows"])
    for kind in ("impossible_values", "unknown_values"):
        assert str(added[kind]) in map(str, whole)


def test_warnings_without_a_kind_are_told_once():
    found = [[DataWarning("a"), DataWarning("b")], [DataWarning("a")]]
    assert [str(warning) for warning in added_up(found, [1, 1])] == ["a", "b"]


def test_an_error_names_the_row_of_the_whole_table():
    with pytest.raises(InputError, match="in row 101 "), rows_counted_from(100):
        MLEEstimator().fit(None, [1, float("nan")])

"""The hash table of a model's groups, as NumPy fills it on loading."""

import numpy as np
import pytest

from kernreg.compute.productions import tables as t
from kernreg.compute.productions.lookup import slots_for


@pytest.mark.parametrize("seed", range(20))
def test_probing_from_its_home_finds_every_key_of_a_nearly_full_table(seed):
    sites, totals = np.zeros(60, t.SITE_ROW), np.zeros(1, t.TOTALS)
    sites["key"], totals["sites"] = np.random.default_rng(seed).integers(0, 2**52, 60), 60
    empty = {"groups": t.GROUP, "families": t.FAMILY, "parts": t.PART}
    tables = dict.fromkeys(t.Tables._fields) | {n: np.zeros(0, kind) for n, kind in empty.items()}
    tables |= {"sites": sites, "totals": totals, "links": np.zeros((0, 1), t.LINK)}
    tables["settings"] = np.zeros(1, t.SETTINGS)
    slots = slots_for(t.Tables(**tables), 64)
    for row, key in enumerate(sites["key"]):
        probed = np.roll(slots, -(int(key) % 64))
        passed = probed[: np.argmax(probed["row"] < 0)]
        assert passed["row"][passed["key"] == key].tolist() == [row]

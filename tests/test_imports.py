"""setup.cfg orders the folders; here, no modules import each other in a circle."""

from graphlib import TopologicalSorter

import pytest

grimp = pytest.importorskip("grimp", reason="a linter, which the extra `dev` installs")


def test_there_is_no_circle_of_imports_even_inside_functions_or_for_types():
    graph = grimp.build_graph("kernreg", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) > 100  # raises on a circle

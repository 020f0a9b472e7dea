"""A process that only runs a network imports its search space, and so its presenter, which must stay light."""

import pytest

from tests.helpers import python


@pytest.mark.slow
def test_a_search_space_loads_none_of_the_libraries_for_tables_and_plots():
    code = "import sys, pointsea.spaces.pointseanet.space, pointsea.spaces.pids.presenter; print(*sys.modules)"
    assert {"pyarrow", "pandas", "matplotlib", "jinja2"} & set(python(code).split()) == set()

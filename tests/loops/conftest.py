import pytest


@pytest.fixture(autouse=True, scope="module")
def _roll_short_loops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plait.passes.periods.FEWEST_OPERATIONS", 2)
        yield

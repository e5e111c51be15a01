import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.log.errors import EventError
from dshlab.log.events import Replace
from dshlab.log.surface import Surface


@given(st.lists(st.none() | st.tuples(st.integers(0, 30), st.integers(0, 4)), max_size=60))
def test_a_surface_behaves_as_a_list(steps):
    surface, model = Surface(), []
    for seq, step in enumerate(steps):
        if step is None or not model:
            surface.append(seq)
            model.append(seq)
        else:
            start = step[0] % len(model)
            removed = model[start : start + step[1] + 1]
            assert surface.replace(Replace(removed[0], removed[-1]), seq) == removed
            model[start : start + len(removed)] = [seq]
            assert removed[0] not in surface
        assert (list(surface), len(surface)) == (model, len(model))


@pytest.mark.parametrize("ends", [(2, 1), (1, 9), (None, None)])
def test_a_range_that_is_not_on_the_surface(ends):
    surface = Surface()
    for seq in (1, 2):
        surface.append(seq)
    with pytest.raises(EventError, match="not a range"):
        surface.replace(Replace(*ends), 3)

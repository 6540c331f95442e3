import numpy as np
import pytest
from helpers import assert_close, needs_oclgrind, recipe_text, write

import facemass
from facemass.cli.main import main

TILED = [
    ["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}],
    ["split_iname", ["idof", 4], {"inner_tag": "l.1"}],
]
SHARED = ["add_prefetch", ["vec", "j,iel_inner"], {"default_tag": "l.auto"}]
PRIVATE = ["add_prefetch", ["vec", "j"], {"temporary_name": "row", "default_tag": "unr"}]

RANDOM = np.random.default_rng(0)
VEC, MATRIX = RANDOM.random((11, 6)), RANDOM.random((4, 6))
SOURCES, PRESENT = RANDOM.integers(11, size=29), RANDOM.random(29) < 0.7


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        [*TILED, SHARED],
        [*TILED, SHARED, ["tag_array_axes", ["vec_fetch", "f,f"]]],
        [TILED[0], PRIVATE],
    ],
)
def test_a_gathered_array_is_prefetched(queue, steps, masked):
    # Reading at the index of an absent element would crash.
    indices = {
        "from_element_indices": np.where(PRESENT, SOURCES, 2**28),
        "from_el_present": PRESENT,
    }
    indices = indices if masked else {"from_element_indices": SOURCES}
    op = facemass.operator("resample_by_mat", queue, matrix=MATRIX, steps=steps, **indices)
    assert_close(op(VEC), VEC[SOURCES] @ MATRIX.T * (PRESENT[:, None] if masked else 1))


def test_both_indices_may_be_gathered(queue):
    picks = RANDOM.integers(6, size=(1, 4))
    steps = [TILED[0], ["add_prefetch", ["vec", "idof,iel_inner"], {"default_tag": "l.auto"}]]
    op = facemass.operator(
        "resample_by_picking",
        queue,
        steps=steps,
        from_element_indices=SOURCES,
        dof_pick_lists=picks,
    )
    assert (op(VEC) == VEC[SOURCES][:, picks[0]]).all()


@needs_oclgrind
def test_the_prefetch_has_no_race_or_stray_read(tmp_path):
    path = write(tmp_path / "resample_by_mat.hjson", recipe_text(f"1: {[*TILED, SHARED]}"))
    assert main(["validate", "--races", str(path)]) == 0

import runpy
from math import log2

import pytest
from helpers import ROOT, finish, start

WAVE = ROOT / "examples/wave.py"


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_wave_solver_converges(queue, order):
    wave, time, errors = runpy.run_path(str(WAVE)), 0.2, []
    for cubes in (3, 6):
        mesh, state = wave["solve"](queue, cubes, order, time)
        errors.append(wave["l2_error"](queue, mesh, order, state, time))
    assert log2(errors[0] / errors[1]) >= order + 0.5


def test_the_wave_solver_prints_its_error_and_plots(tmp_path):
    output = finish(start(WAVE, "--order", 2, "--cubes", 2, "--plot", tmp_path / "wave.png"))
    assert "L2 error at t = 0.5: 3.56" in output
    assert (tmp_path / "wave.png").read_bytes().startswith(b"\x89PNG")

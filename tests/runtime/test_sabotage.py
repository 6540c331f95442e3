"""Right kernels are broken on purpose, and verification must catch each one."""

import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from kernel_files import run, write_kernel

from facemass import FacemassError
from facemass.errors import WrongResult
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.runtime.launch import Executable
from facemass.runtime.verify import verify
from facemass.schedule.step import parse_steps

STATE = "nelements ndofs"
ARRAYS = {"mat": "ndofs ndofs", "u": STATE, "result": STATE}
PRODUCT = "result[iel, i] = sum(j, mat[i, j] * {})"
UPDATE = "\nres[iel, i] = log(res[iel, i]) + result[iel, i]"
OPERANDS = ["u[iel, j]", "sqrt(u[iel, j])", "log(u[iel, j])", "sqrt(u[iel, j] - 0.52)"]
PLAIN = [["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}]]
RECIPES = [PLAIN, [["stage", [8, 32], {"rewrite": True}], ["bake_matrix"]]]

NODES = 6
# What becomes of a store's entry and value. `at` counts the array's entries.
DAMAGES = {
    "dropped store": "if (0) {array}[{place}] = {value};",
    "dropped element": "if ({at} / 6 != nelements - 1) {array}[{place}] = {value};",
    "unwritten row": "if ({at} % 6 != {row}) {array}[{place}] = {value};",
    "shifted row": "{array}[{place} + ({at} % 6 == 5 ? -5 : 1)] = {value};",
    "shifted store": "{array}[{place} + 1] = {value};",
    "wrong row": "{array}[{place}] = ({value}) * ({at} % 6 == {row} ? 1.001f : 1);",
    "undefined row": "{array}[{place}] = {at} % 6 == {row} ? NAN : {value};",
}


def damaged(source, array, damage, row):
    def store(found):
        at = f"({found[1]} - {array}_offset)"
        return DAMAGES[damage].format(array=array, place=found[1], value=found[2], at=at, row=row)

    if damage not in DAMAGES:
        return re.sub(r"\bu\[", f"u[{row + 1} + ", source)
    return re.sub(rf"\b{array}\[([^\]]*)\] = ([^;]*);", store, source)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("damage", [*DAMAGES, "shifted load"])
def test_verification_catches_a_broken_kernel(tmp_path, queue, damage, seed):
    random = Random(f"{damage} {seed}")
    operand, steps = random.choice(OPERANDS), random.choice(RECIPES)
    array, precision = random.choice(["result", "res"]), random.choice(["FP32", "FP64"])
    instructions = PRODUCT.format(operand) + UPDATE * (array == "res")
    arrays = ARRAYS | ({"res": f"{STATE}: inout"} if array == "res" else {})
    path = write_kernel(tmp_path, "i, j < ndofs", instructions, arrays)
    problem = make_problem(load_kernel(path), (NODES, NODES), precision)
    code = generate(problem, parse_steps(steps), queue.device)

    def check(source):
        program = queue.compile(source, code.name)
        verify(problem, Executable(replace(code, source=source), program, queue))

    check(code.source)
    with pytest.raises(WrongResult):
        check(damaged(code.source, array, damage, random.randrange(NODES)))


@pytest.mark.parametrize(
    ("declared", "low"),
    [(STATE, 0), (STATE, 100), ({"shape": STATE.split(), "range": [100, 101]}, 100)],
    ids=["positive data", "the call's own data", "range"],
)
def test_data_is_found_on_which_the_results_are_finite(tmp_path, queue, declared, low):
    instructions = PRODUCT.format(f"log(u[iel, j] - {low})")
    path = write_kernel(tmp_path, "i, j < ndofs", instructions, ARRAYS | {"u": declared})
    mat, u = np.eye(3) + 1, low + np.random.default_rng(0).uniform(0.1, 1, (9, 3))
    result = run(path, queue, {"mat": mat, "u": u}, steps=PLAIN)["result"]
    assert np.allclose(result, np.log(u - low) @ mat.T, 1e-12, 1e-12)


def test_a_range_is_asked_for_when_all_else_fails(tmp_path, queue):
    path = write_kernel(tmp_path, "i, j < ndofs", PRODUCT.format("log(u[iel, j] - 100)"), ARRAYS)
    with pytest.raises(FacemassError, match="give its arrays a `range`"):
        run(path, queue, {"mat": np.eye(3), "u": np.zeros((9, 3))}, steps=PLAIN)

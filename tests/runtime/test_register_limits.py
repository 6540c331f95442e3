"""A limit on registers rises where it would spill, and the groups that this loses count."""

from dataclasses import dataclass, replace

import pytest
from helpers import H100

from facemass.benchmark.workload import Workload
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences
from facemass.runtime.compiler import compile_code, with_few_registers
from facemass.runtime.generate import generate
from facemass.runtime.select import Selector
from facemass.schedule.step import parse_steps


def limited_to(registers):
    return [["stage", [8, 256], {"rewrite": True, "registers": registers}]]


@dataclass
class Compiled:
    """Stands for a program that keeps in memory whatever exceeds its limit."""

    needed: int
    registers: int = 255

    @property
    def spilled_bytes(self):
        return 4 * max(0, self.needed - self.registers)

    def limited(self, groups, registers):
        return replace(self, registers=registers)


@pytest.mark.parametrize(
    ("needed", "registers", "lost"), [(60, 64, 0), (70, 64, 0), (90, 80, 0.25), (128, 128, 0.5)]
)
def test_the_limit_rises_until_little_spills(needed, registers, lost):
    code = generate(make_problem(load_kernel("mass"), 1), parse_steps(limited_to(64)), H100)
    assert with_few_registers(Compiled(needed), code, H100) == (Compiled(needed, registers), lost)


@pytest.mark.parametrize(("lost", "registers"), [(0.05, 64), (0.5, 128)])
def test_a_default_that_loses_groups_gives_way(queue, empty_cache, monkeypatch, lost, registers):
    losses = iter([lost, 0])
    defaults = [parse_steps(limited_to(n)) for n in (64, 128)]
    monkeypatch.setattr("facemass.recipe.choice.default_recipes", lambda *_: defaults)
    monkeypatch.setattr(
        "facemass.runtime.build.compile_code", lambda *x: (compile_code(*x)[0], next(losses, 0))
    )
    problem = make_problem(load_kernel("mass"), 1)
    for _ in ("built", "from the cache"):
        choice, executable = Selector(queue, Preferences(computed=True)).select(problem, 77)
        assert choice.steps == limited_to(registers)
        assert executable.code.lost_groups == (lost if registers == 64 else 0)
        assert Workload(Case(problem, 77), queue).error_of(executable) < 1e-13

"""The recipes that come with facemass."""

import random

import numpy as np
import pytest
from helpers import H100, ROOT, TITAN_V, check_operator, needs_oclgrind

import facemass
from facemass.device import Device
from facemass.kernel.files import load_kernel, shipped_kernels
from facemass.kernel.program import make_program
from facemass.lower.replay import replay
from facemass.paths import shipped
from facemass.recipe.library import Library
from facemass.recipe.structure import structure_of
from facemass.schedule.step import needs_tensor_cores
from facemass.search.default import MARGIN
from facemass.validation import run_checks, survey


def checks(*kernels):
    found = survey([shipped("recipes")], kernels)
    assert not found.unreadable and not found.warnings
    return [check for check in found.checks if check.alternative.steps or check.alternative.fault]


@pytest.mark.parametrize(
    ("order", "dtype"), list(zip(range(2, 8), [np.float32, np.float64] * 3, strict=True))
)
def test_the_titan_v_recipes(queue, order, dtype):
    op = facemass.operator(
        "face_mass", queue, order=order, dtype=dtype, layout="F", recipe_set=TITAN_V
    )
    assert "titan-v.hjson" in op.explain(np.ones((4, op.matrix.shape[2], 1), dtype)).source
    for elements in (1, 63, 65, 1000):
        check_operator(op, queue, "face_mass", elements, "F", factor="none")


@pytest.mark.parametrize("name", sorted(path.name for path in shipped("recipes").glob("*/")))
def test_every_recipe_reads_and_one_of_each_kind_replays(name):
    """`facemass validate` builds them all."""
    kernel = shipped_kernels().get(name) or load_kernel(ROOT / f"examples/{name}.hjson")
    sets, signature, kinds = Library().sets(), structure_of(kernel).signature, {}
    for check in checks(kernel):
        alternative = check.alternative
        assert not alternative.fault and sets.declarations(check.entry.recipe_set)
        assert alternative.structure in (None, signature), "the kernel has changed; ship it again"
        kinds.setdefault((check.entry.precision, *(s.name for s in alternative.steps)), check)
    for check in kinds.values():
        original = make_program(check.problems[0])
        program = replay(original, check.alternative.steps, H100)
        assert program.default_entrypoint.all_inames() != original.default_entrypoint.all_inames()


@pytest.fixture(scope="module")
def every():
    return checks()


def test_a_recipe_ships_only_if_it_beat_the_default_by_the_margin(every):
    timed = [c.alternative for c in every if "default_fraction" in c.alternative.measured]
    assert timed
    for alternative in timed:
        own, default = (alternative.measured[f"{x}_fraction"] for x in ("roofline", "default"))
        # Both were rounded to three places.
        assert own + 0.0005 >= MARGIN * (default - 0.0005), alternative.source


def test_sets_for_a_whole_family_use_nothing_special(every):
    general = Library().sets().chain(Device("Some new card", "NVIDIA"))
    steps = [s for c in every if c.entry.recipe_set in general for s in c.alternative.steps]
    assert steps and not needs_tensor_cores(steps)


@pytest.mark.parametrize("name", ["GPUs", "NVIDIA GPUs", "CPUs", "NVIDIA H100", "NVIDIA H200"])
def test_each_set_is_found_by_its_name(name):
    sets = Library().sets()
    assert sets.describe(sets.named(name.lower())) == name


def test_a_seeded_sample_verifies(every, queue):
    modest = [check for check in every if check.problems[0].shape[0] <= 56]
    verdicts = list(run_checks(random.Random(0).sample(modest, 4), queue.device, seconds=300))
    assert [verdict.message for verdict in verdicts if not verdict.ok] == []


@needs_oclgrind
def test_a_seeded_sample_has_no_races(every):
    small = [check for check in every if check.problems[0].shape[0] <= 10]
    verdicts = list(run_checks(random.Random(0).sample(small, 3), None, seconds=300, races=True))
    assert [verdict.message for verdict in verdicts if not verdict.ok] == []

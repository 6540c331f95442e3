from dataclasses import replace

import numpy as np
import pytest
import saboteurs
from helpers import H100, TITAN_V, check_operator, recipe_text, write

import facemass
from facemass.device import Device
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.paths import user_recipes
from facemass.recipe.choice import Preferences
from facemass.runtime.devices import find_device
from facemass.runtime.generate import generate
from facemass.runtime.rates import with_copy_rate
from facemass.schedule.step import parse_steps
from facemass.search.catalogue import STRATEGIES, listing_of
from facemass.search.default import default_recipes
from facemass.tuning import jobs, scheduler
from facemass.tuning.outcome import judge
from facemass.tuning.search import Search
from facemass.tuning.trial import Trial

CASE = Case(make_problem(load_kernel("face_mass"), 2), 2001)


def test_a_crash_a_hang_and_a_wrong_result_cost_one_trial_each(monkeypatch, empty_cache):
    monkeypatch.setattr(jobs, "list_candidates", saboteurs.list_all)
    monkeypatch.setattr(jobs, "build_trials", saboteurs.build_trials)
    monkeypatch.setattr(scheduler, "TRIAL_SECONDS", 20)
    (outcome,) = scheduler.Scheduler(find_device(), Preferences(), budget=600, cores=2).run([CASE])

    failures = {trial.parameters["tile"]: trial.failure for trial in outcome.trials}
    assert "crashed" in failures[saboteurs.CRASHES]
    assert "did not finish within 20 seconds" in failures[saboteurs.HANGS]
    assert "wrong result" in failures[saboteurs.CHEATS]
    assert failures[saboteurs.HONEST] is None
    assert [t.parameters for t in outcome.alternatives if t.strategy == "tiles"] in (
        [],
        [{"tile": 5}],
    )


@pytest.mark.parametrize(
    ("current", "challenger", "winner"),
    [
        ([1.0] * 5, [0.9] * 5, "challenger"),
        ([1.0] * 5, [0.999] * 5, "current"),
        ([0.8, 0.9, 1.0, 1.1, 1.2], [0.9] * 5, "current"),
        ([1.0] * 5, None, "current"),
        (None, [2.0] * 5, "challenger"),
    ],
)
def test_the_winner_must_beat_the_noise(current, challenger, winner):
    finalists = [Trial(name, {}, [name]) for name in ("current", "challenger")]
    assert judge(finalists, [current, challenger])[0].strategy == winner


def test_a_portable_recipe_is_kept_behind_special_ones():
    finalists = [Trial(str(n), {}, [n], portable=n == 3) for n in range(4)]
    assert [t.strategy for t in judge(finalists, [[1.0], [2.0], [3.0], [4.0]])] == ["0", "1", "3"]


@pytest.mark.parametrize(
    ("device", "kernel", "order"),
    [
        (H100, "lift", 2),
        (H100, "face_mass", 5),
        (Device("Small GPU"), "lift", 3),
        (Device("CPU", type="cpu"), "lift", 2),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_each_strategy_fits_the_device_or_says_why_it_does_not_apply(device, kernel, order):
    problem = make_problem(load_kernel(kernel), order, "FP32", "F", factor="node")
    found, for_large_matrices = listing_of(problem, device), {"streaming", "repeated_block"}
    assert {*found.candidates, *found.inapplicable} == set(STRATEGIES)
    assert ("tensor_cores" in found.candidates) == (device is H100)
    assert (for_large_matrices < set(found.candidates)) == (order == 5)
    for name in for_large_matrices if order == 5 else found.candidates:
        for candidate in (found.candidates[name][0], found.candidates[name][-1]):
            generate(problem, parse_steps(candidate.steps), device).check_fits(device)


def search_from(tmp_path, record):
    path = write(tmp_path / "mine.hjson", recipe_text(f"2: [{{steps: [], measured: {record}}}]"))
    return Search(CASE, H100, listing_of(CASE.problem, H100), Preferences(path, TITAN_V))


def test_the_search_closes_in_and_repeats_nothing(empty_cache, tmp_path):
    search = search_from(tmp_path, '{strategy: "baked_staged", parameters: {elements: 192}}')
    for _ in range(40):
        trial = search.propose()
        seconds = (
            1 + abs(trial.parameters.get("elements", 0) - 96) + (trial.strategy != "baked_staged")
        )
        search.record(Trial(trial.strategy, trial.parameters, trial.steps, seconds))
    assert len({str(trial.steps) for trial in search.trials}) == 40
    assert search.ranking[0].seconds == 1


@pytest.mark.parametrize(("across", "seeded"), [("64", True), ('"n/a"', False), ("-1", False)])
def test_the_default_goes_first_and_then_an_intact_record(tmp_path, across, seeded):
    record = f'{{strategy: "prefetch_tiling", parameters: {{across: {across}}}}}'
    search = search_from(tmp_path, record)
    assert parse_steps(search.propose().steps) == default_recipes(CASE.problem, H100)[0]
    assert (search.propose().strategy == "prefetch_tiling") == seeded


def defaults_on(queue, device, case=CASE):
    return default_recipes(case.problem, with_copy_rate(queue, device), case.elements)


def test_a_family_is_tuned_against_its_own_default(queue):
    real, case = queue.device, Case(make_problem(load_kernel("face_mass"), 3), 2001)
    family = replace(real, capability=None, vector_bytes=16, max_group_size=32)
    current = jobs.build_choice(family, case, Preferences(computed=True))
    theirs, ours = (defaults_on(queue, device, case)[0] for device in (family, real))
    assert parse_steps(current.steps) == theirs != ours


@pytest.mark.parametrize(("rank", "kept_as_default"), [(0, True), (-1, False)])
def test_a_tuned_recipe_that_the_default_would_fall_back_on_is_kept(queue, rank, kept_as_default):
    steps = defaults_on(queue, queue.device)[rank]
    tuner = scheduler.Scheduler(find_device(), Preferences(steps=steps), budget=0.01, cores=1)
    (outcome,) = tuner.run([CASE])
    (kept,) = outcome.alternatives
    assert parse_steps(kept.steps) == steps and (kept.strategy == "default") == kept_as_default


def test_tune_from_python_saves_for_the_next_call(queue):
    op = facemass.operator("mass", queue, matrix=np.random.default_rng(0).random((9, 11)))
    check_operator(op, queue, "mass", 50, factor="element")
    tuned = facemass.tune(op, elements=5001, budget=5)
    assert tuned.path.is_relative_to(user_recipes()) and tuned.seconds <= tuned.seconds_before
    for operator in (op, facemass.operator("mass", queue, matrix=op.matrix)):
        choice = operator.explain(np.ones((50, 11)), jac=np.ones((50, 1)))
        assert choice.source.startswith(str(tuned.path)) and choice.steps == tuned.steps
    check_operator(op, queue, "mass", 77, factor="element")

"""benchmarks/fit_cost.py"""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from facemass.graph.outline import outline_of
from facemass.search.candidate import Subject
from facemass.search.streaming_cost import Weights, copy_share
from helpers import H100, ROOT

from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.search import streaming
from facemass.tuning.outcome import Outcome
from facemass.tuning.trial import Trial

fit_cost = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/fit_cost.py")))
MODEL = fit_cost.MODELS["streaming_cost.Weights"]
TRUE_WEIGHTS = replace(Weights(), reread=3, window=1500)
COPY_RATE = 3e12


def simulated_search(device, order):
    """Of streams, on a card that obeys the model with other weights."""
    case = Case(make_problem(load_kernel("div"), order, "FP64", "F"), 10_001)
    subject = Subject(case.problem, device, outline_of(case.problem))
    choices, copying = (
        list(streaming.choices(subject)),
        case.problem.bytes_moved(10_001) / COPY_RATE,
    )
    trials = tuple(
        Trial("streaming", {}, found.steps, copying / copy_share(flow, subject.unit, TRUE_WEIGHTS))
        for found, flow in choices[:: len(choices) // 25]
    )
    return Outcome(case, device, copying, 1, (), trials, 0, {})


def trials_of(outcome):
    return dict(fit_cost.trials_of(outcome, COPY_RATE))["streaming_cost.Weights"]


def test_a_fit_to_two_cards_predicts_an_order_that_it_has_not_seen():
    seen = [trials_of(simulated_search(d, 5)) for d in (H100, replace(H100, name="NVIDIA H200"))]
    unseen = trials_of(simulated_search(H100, 6))
    fitted = MODEL.fitted(seen)

    assert np.abs(MODEL.predictions(unseen) / unseen.shares - 1).mean() > 0.2
    assert fitted.predictions(unseen) == pytest.approx(unseen.shares, rel=0.1)
    assert fitted.loss(unseen) < 0.01


def test_a_trial_counts_whatever_pace_and_number_of_groups_it_had():
    outcome = simulated_search(H100, 5)
    for trial in outcome.trials:
        trial.steps[0][2].update(groups_per_unit=2, pace=1)
    assert len(trials_of(outcome).counts) == len(outcome.trials)

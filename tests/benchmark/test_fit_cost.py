"""benchmarks/fit_cost.py"""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import H100, ROOT

from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.search.cost import copy_share, weights
from facemass.search.direct import streaming
from facemass.search.rating import counts_of
from facemass.search.subject import Subject
from facemass.tuning.outcome import Outcome
from facemass.tuning.trial import Trial

fit_cost = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/fit_cost.py")))
TRUE_WEIGHTS = fit_cost.ESTIMATES._replace(reread=3, doubles_on_cores=2.5, step=100)
CARD, ELEMENTS = replace(H100, copy_rate=3e12), 100_001


def simulated_trials(path, order):
    """Of streams, on a card that obeys the model with other weights, by way of a file."""
    case = Case(make_problem(load_kernel("div"), order, "FP64", "F"), ELEMENTS)
    moved = case.problem.bytes_moved(ELEMENTS)
    subject, copying = Subject(case.problem, CARD, moved / CARD.compute_units), moved / 3e12
    found = sorted((candidate.steps for candidate in streaming(subject)), key=str)
    trials = []
    for steps in found[:: len(found) // 25]:
        counts = counts_of(subject, steps)
        share = copy_share(counts, subject.unit, subject.call_bytes, TRUE_WEIGHTS)
        trials.append(Trial("streaming", {}, steps, copying / share))
    fit_cost.write(path, CARD, [Outcome(case, CARD, copying, 1, (), tuple(trials), 0, {})])
    read = list(fit_cost.read([path]))
    assert len(read) == len(trials)
    return fit_cost.Trials(read)


def test_a_fit_predicts_an_order_that_it_has_not_seen(tmp_path):
    seen, unseen = (simulated_trials(tmp_path / f"{order}.jsonl", order) for order in (5, 6))
    fitted = seen.fitted()
    assert np.abs(unseen.predictions(fit_cost.ESTIMATES) / unseen.shares - 1).mean() > 0.2
    assert unseen.predictions(fitted) == pytest.approx(unseen.shares, rel=0.1)
    assert unseen.losses(fitted) < 0.03


@pytest.mark.parametrize("path", sorted(fit_cost.TRIALS.glob("*.jsonl")), ids=lambda x: x.stem)
def test_the_stored_weights_are_near_the_stored_trials(tmp_path, path):
    """Those of a few cases, since counting all would take minutes."""
    device, *cases = path.read_text().splitlines()
    cases = [line for line in cases if not line.startswith('{"device"')]
    (sample := tmp_path / path.name).write_text("\n".join([device, *cases[:: -(-len(cases) // 4)]]))
    trials = fit_cost.Trials(list(fit_cost.read([sample])))
    assert np.median(np.abs(np.log(trials.predictions(weights()) / trials.shares))) < 0.3

"""The default follows from what is measured of a card and from the call, and not from a name."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from shutil import rmtree
from time import sleep
from unittest.mock import Mock

from helpers import H100

from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences, choose
from facemass.runtime import rates
from facemass.search import catalogue
from facemass.search.catalogue import Listing, listing_of
from facemass.search.rating import rated
from facemass.search.subject import Candidate, Subject
from facemass.tuning import jobs

CARD = replace(H100, copy_rate=3e12)
PROBLEM = make_problem(load_kernel("mass"), 1)
STEPS = [["stage", [64, 64]], ["bake_matrix"]]


def predicted_share(device, call_bytes):
    (candidate,) = rated(Subject(PROBLEM, device, call_bytes), [Candidate({}, STEPS)])
    return candidate.prediction


def test_faster_memory_and_a_shorter_call_are_harder_to_keep_busy():
    usual = predicted_share(CARD, 4e6)
    assert predicted_share(replace(CARD, copy_rate=6e12), 4e6) < usual
    assert predicted_share(CARD, 4e4) < usual


def test_a_cards_name_and_the_noise_in_its_rate_change_no_prediction():
    other = replace(CARD, name="NVIDIA H200", copy_rate=1.01 * CARD.copy_rate)
    assert listing_of(PROBLEM, other).ranked == listing_of(PROBLEM, CARD).ranked


def test_each_rate_and_size_of_call_has_a_default_of_its_own(empty_cache, monkeypatch):
    def listing(problem, device, call_bytes, **_):
        steps = [["stage", [round(device.copy_rate / 1e12), 32 if call_bytes < 1e6 else 64]]]
        return Listing({"made up": [Candidate({}, steps, 1)]}, {})

    monkeypatch.setattr(catalogue, "listing_of", listing)
    for rate, (elements, threads) in product((3, 6), [(1000, 32), (10**7, 64)]):
        device = replace(CARD, copy_rate=rate * 1e12)
        choice, _ = choose(PROBLEM, device, elements, Preferences(computed=True), lambda _: None)
        assert choice.steps == [["stage", [rate, threads]]]


def test_a_gpus_copy_rate_is_measured_once(empty_cache, monkeypatch):
    """The copies take a second, but for a round in which the card has other work."""
    monkeypatch.setattr(rates, "repeat", lambda copies, **_: [copies() or 1, 5])
    first, second = Mock(device=H100), Mock(device=H100)
    rate = rates.with_copy_rate(first).copy_rate
    (length,), dtype = first.empty.call_args.args
    assert rate == 2 * length * dtype.itemsize * first.copy.call_count > 0
    assert rates.with_copy_rate(second).copy_rate == rate and not second.copy.called
    assert not rates.with_copy_rate(Mock(device=replace(H100, type="cpu"))).copy_rate


def test_those_who_start_together_share_one_measurement(empty_cache, monkeypatch):
    monkeypatch.setattr(rates, "repeat", lambda copies, **_: [copies() or sleep(0.1) or 1])
    queues = [Mock(device=H100) for _ in range(4)]
    with ThreadPoolExecutor(len(queues)) as pool:
        assert len({device.copy_rate for device in pool.map(rates.with_copy_rate, queues)}) == 1
    assert sum(queue.copy.called for queue in queues) == 1


def test_a_process_takes_the_rate_that_its_workers_find_in_the_cache(empty_cache, monkeypatch):
    caller, worker = Mock(device=H100), Mock(device=H100)
    monkeypatch.setattr(rates, "repeat", Mock(side_effect=[[2], [1]]))
    earlier = rates.with_copy_rate(caller).copy_rate
    rmtree(empty_cache)
    assert rates.with_copy_rate(worker).copy_rate == 2 * earlier
    assert rates.with_copy_rate(caller).copy_rate == 2 * earlier


def test_no_worker_copies_while_the_tuner_measures_the_ceilings(empty_cache, monkeypatch):
    tuner, worker = Mock(device=H100), Mock(device=H100)
    monkeypatch.setattr(rates, "repeat", lambda copies, **_: [copies() or 1])
    monkeypatch.setattr(jobs, "queue_on", lambda _: tuner)
    monkeypatch.setattr(jobs, "measure_ceilings", lambda _: rates.with_copy_rate(worker))
    assert jobs.ceilings(H100).copy_rate and not worker.copy.called

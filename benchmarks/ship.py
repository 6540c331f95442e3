"""Makes the shipped recipes of the card that it runs on, in the checkout's folder `recipes`.

python benchmarks/ship.py --kernel lift,grad --order 2-7 --factor node --budget 120
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from statistics import geometric_mean
from typing import Any

from facemass.cli import options as shared
from facemass.cli import output
from facemass.cli.tune import add_search_arguments
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.cases import Case
from facemass.paths import shipped
from facemass.recipe.choice import Preferences, choose
from facemass.runtime.devices import find_device
from facemass.search.default import MARGIN
from facemass.tuning.outcome import Outcome, forget, save
from facemass.tuning.scheduler import Scheduler
from facemass.tuning.trial import DEFAULT, Trial
from facemass.workers import usable_cores

CONTENDERS = ("default", "shipped", "winner")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_search_arguments(parser)
    options = parser.parse_args(arguments)
    if options.recipes:
        parser.error("only the shipped recipes take part; leave out --recipes")
    os.environ.update(FACEMASS_RECIPES="", XDG_CONFIG_HOME=os.devnull)  # Hide the user's recipes.

    device = find_device(options.device)
    preferences = shared.preferences(options)
    scheduler = Scheduler(device, preferences, options.budget, usable_cores(), shipping=True)
    cases, outcomes = shared.cases(options, device), []
    try:
        for outcome in scheduler.run(cases):
            if outcome.default_seconds:
                update(outcome, preferences)
                outcomes.append(outcome)
    finally:
        for outcome in outcomes:
            defend_default(outcome, scheduler.target, preferences)
        records = [record_of(outcome) for outcome in outcomes]
        report(records, [case for case in cases if all(o.case is not case for o in outcomes)])
        output.console.print(f"{time.monotonic() - scheduler.start:.0f} seconds in all")
        output.write_json(options.json, output.device_record(scheduler.device), records)


def beats_default(outcome: Outcome) -> bool:
    is_new = outcome.alternatives[0].strategy != DEFAULT
    return is_new and MARGIN * outcome.after <= (outcome.default_seconds or 0)


def update(outcome: Outcome, preferences: Preferences) -> None:
    """Only the winner is kept, since the default is always behind it."""
    if beats_default(outcome):
        winner = replace(outcome, alternatives=outcome.alternatives[:1])
        save(winner, shipped("recipes"), preferences)
    else:
        forget(outcome, shipped("recipes"), preferences)


def defend_default(outcome: Outcome, device: Device, preferences: Preferences) -> None:
    """Says that the default won, where a parent set's recipe or a near one would take its place."""
    if beats_default(outcome):
        return
    problem, elements = outcome.case.problem, outcome.case.elements
    chosen, default = (
        choose(problem, device, elements, wish, lambda steps: None)[0].steps
        for wish in (preferences, Preferences(computed=True))
    )
    if chosen != default:
        trial = Trial(DEFAULT, {}, default, outcome.default_seconds)
        save(replace(outcome, alternatives=(trial,)), shipped("recipes"), preferences)


def record_of(outcome: Outcome) -> dict[str, Any]:
    default = outcome.default_seconds or inf
    times = (default, outcome.before, min(default, outcome.after))
    return output.case_record(outcome.case.problem) | {
        "elements": outcome.case.elements,
        "floor_seconds": outcome.floor,
        **{name: outcome.floor / t for name, t in zip(CONTENDERS, times, strict=True)},
        "kept": outcome.alternatives[0].strategy if beats_default(outcome) else None,
        "trials": [vars(trial) for trial in outcome.trials],
    }


def report(records: Sequence[dict[str, Any]], left_out: Sequence[Case]) -> None:
    """A share of 0 stands for a recipe that failed."""
    rows = [
        output.case_cells(record)
        | {"trials": len(record["trials"])}
        | {"failed": sum(bool(trial["failure"]) for trial in record["trials"])}
        | {name: f"{record[name]:.0%}" if record[name] else "failed" for name in CONTENDERS}
        | {"strategy": record["kept"] or "-"}
        for record in records
    ]
    output.print_table(rows, output.CASE_COLUMNS)
    for name in CONTENDERS:
        if shares := [record[name] for record in records if record[name]]:
            mean, lowest = geometric_mean(shares), min(shares)
            output.console.print(f"{name}: mean {mean:.0%}, lowest {lowest:.0%} of the roofline")
    for case in left_out:
        output.console.print(f"left as it was: {case.problem}")


if __name__ == "__main__":
    try:
        main()
    except FacemassError as error:
        sys.exit(f"error: {error}")

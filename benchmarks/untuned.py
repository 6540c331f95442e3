"""Times calls that have no shipped recipe of their own, in groups, and a peer on the same data.

The cost model was fitted to most of them, so they do not test it on new calls.

python benchmarks/untuned.py --group fields triangles --peer cublas --json untuned.json
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from facemass.benchmark.ceilings import measure_ceilings
from facemass.benchmark.measurement import Measurement, measure
from facemass.benchmark.peers import PEERS
from facemass.benchmark.prebuild import fill_cache
from facemass.cli import options as shared
from facemass.cli import output
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.cases import Case
from facemass.recipe.choice import Preferences
from facemass.runtime.devices import find_device, queue_on
from facemass.runtime.select import Selector
from facemass.workers import usable_cores


@dataclass(frozen=True)
class Group:
    flags: str  # those of `facemass bench`
    computed: bool = False  # with the shipped sets hidden
    capability: tuple[int, int] | None = None  # of an older card, for which the kernels are made

    def target(self, device: Device) -> Device:
        if not self.capability:
            return device
        return replace(
            device,
            local_memory=min(device.local_memory, 48 * 1024),
            capability=device.capability and min(device.capability, self.capability),
        )

    def jobs(self, device: Device, elements: int | None) -> list[tuple[Case, Preferences]]:
        parser = argparse.ArgumentParser()
        shared.add_shared(parser)
        options = parser.parse_args(self.flags.split())
        options.elements = elements and [elements]
        return [
            (case, Preferences(computed=self.computed)) for case in shared.cases(options, device)
        ]


_FP64 = "--precision FP64 --factor node"
_COMMON = f"--kernel lift,grad,weak_div,inverse_mass {_FP64}"
_NODES_AND_POINTS = ((20, 40), (35, 70), (56, 111), (84, 165), (120, 220))
_DENSE = ",".join(f"{nodes}x{points},{points}x{nodes}" for nodes, points in _NODES_AND_POINTS)

GROUPS = {
    "per_element": Group(
        "--kernel lift,grad,div,weak_div --order 3-6 --factor element", computed=True
    ),
    "fields": Group(f"--kernel lift,inverse_mass,weak_div --order 3-5 --fields 5 {_FP64}"),
    "triangles": Group(f"{_COMMON} --order 2-9 --element triangle"),
    "dense": Group(f"--kernel elwise_linear --shape {_DENSE} {_FP64}"),
    "high_order": Group(f"{_COMMON} --kernel face_mass,div,weak_grad --order 8-9"),
    "hidden": Group("--kernel all --order 1-7 --layout C,F --factor none,node", computed=True),
    "a100": Group(f"{_COMMON} --order 2,4,6", computed=True, capability=(8, 0)),
    "v100": Group(f"{_COMMON} --order 2,4,6", computed=True, capability=(7, 0)),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--group", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--peer", nargs="+", choices=PEERS, default=[])
    parser.add_argument("--elements", type=shared.positive, help="default: several times the cache")
    parser.add_argument("--device", help="as for `facemass bench`")
    parser.add_argument("--json", type=shared.writable, help="also write each cell")
    options = parser.parse_args(arguments)

    device = find_device(options.device)
    groups = {name: GROUPS[name].jobs(device, options.elements) for name in options.group}
    with output.progress() as progress:
        own = [job for name, jobs in groups.items() if not GROUPS[name].capability for job in jobs]
        fill_cache(own, device, usable_cores(), progress)
    queue = queue_on(device)
    ceilings = measure_ceilings(queue)
    timed: dict[str, list[Measurement]] = {}
    try:
        for name, jobs in groups.items():
            for case, preferences in jobs:
                selector = Selector(queue, preferences, GROUPS[name].target(device))
                cell = measure(case, selector, ceilings, options.peer)
                if not cell.is_right:
                    raise FacemassError(f"wrong result for {case.problem}")
                timed.setdefault(name, []).append(cell)
    finally:
        report(timed, device, options)


def report(
    timed: dict[str, list[Measurement]], device: Device, options: argparse.Namespace
) -> None:
    output.print_table([summary(name, cells, options.peer) for name, cells in timed.items()])
    every = [(name, cell) for name, cells in timed.items() for cell in cells]
    for remark in dict.fromkeys(remark for _, cell in every for remark in cell.remarks):
        output.console.print(f"not timed: {remark}")
    records = [output.measurement_record(cell) | {"group": name} for name, cell in every]
    output.write_json(options.json, output.device_record(device), records)


def summary(name: str, cells: Sequence[Measurement], peers: Sequence[str]) -> dict[str, object]:
    shares = [cell.roofline_fraction for cell in cells]
    row: dict[str, object] = {"group": name, "cells": len(cells)}
    row |= {"mean": f"{geometric_mean(shares):.0%}", "lowest": f"{min(shares):.0%}"}
    for peer in peers:
        if leads := [cell.peers[peer] / cell.seconds for cell in cells if peer in cell.peers]:
            row[f"least lead on {peer}"] = f"{min(leads):.2f}x"
    return row


if __name__ == "__main__":
    try:
        main()
    except FacemassError as error:
        sys.exit(f"error: {error}")

"""Jobs that workers run in place of their own, to make a build misbehave."""

import ctypes
import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

from facemass import validation
from facemass.runtime import generate
from facemass.search.catalogue import Listing
from facemass.search.subject import Candidate
from facemass.tuning import jobs

CRASHES, HANGS, CHEATS, HONEST = 2, 3, 4, 5


@contextmanager
def miscompiling(old, new):
    honest = generate.generate

    def edited(*arguments):
        code = honest(*arguments)
        return replace(code, source=code.source.replace(old, new))

    generate.generate = edited
    try:
        yield
    finally:
        generate.generate = honest


def list_tiles(*tiles):
    def candidate(tile):
        steps = [["split_iname", ["iel", tile], {"outer_tag": "g.0", "inner_tag": "l.0"}]]
        return Candidate({"tile": tile}, steps, prediction=1 / tile)

    return Listing({"tiles": [candidate(tile) for tile in tiles]}, {})


def list_all(problem, device):
    return list_tiles(CRASHES, HANGS, CHEATS, HONEST)


def list_the_honest(problem, device):
    return list_tiles(HONEST)


def build_trials(device, case, trials):
    tiles = [trial.parameters.get("tile") for trial in trials]
    if CRASHES in tiles:
        ctypes.string_at(0)
    if HANGS in tiles:
        time.sleep(3600)
    with miscompiling("\n{", "\n{ return;" if CHEATS in tiles else "\n{"):
        jobs.build_trials(device, case, trials)


def check_without_barriers(problem, steps):
    with miscompiling("barrier(CLK_LOCAL_MEM_FENCE)", ""):
        validation._build_under_oclgrind(problem, steps)


def hang_with_a_child(record):
    """As a compiler does whose linker hangs."""
    child = subprocess.Popen(["sleep", "3600"])
    record.with_suffix(".draft").write_text(f"{os.getpid()} {child.pid}")
    record.with_suffix(".draft").rename(record)
    child.wait()


def hang(*arguments):
    time.sleep(3600)


def hang_in_the_finals(device, case, trials):
    if len(trials) > 1:
        hang()
    jobs.build_trials(device, case, trials)


def nothing():
    """Has a worker import this module."""

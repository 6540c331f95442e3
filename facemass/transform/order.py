"""Refuses steps in an order that cannot work, which loopy would obscure or pass over."""

from collections.abc import Iterator, Set
from contextlib import contextmanager

import loopy as lp

from facemass.errors import RecipeError
from facemass.kernel.tags import find_tag
from facemass.transform.registry import STEPS
from facemass.transform.step import Step
from facemass.transform.tags import Dispatch, Staging


@contextmanager
def blaming_earlier_staging(kernel: lp.LoopKernel, step: Step) -> Iterator[None]:
    """Of a staged kernel's reads, loopy can still move only the simplest."""
    try:
        yield
    except RecipeError as error:
        if STEPS[step.name].moves_data and (
            find_tag(kernel, Staging) or find_tag(kernel, Dispatch)
        ):
            raise RecipeError(
                "it cannot follow stage, stage_private, bake_matrix, convey, relay, stream or "
                "walk, which move the data themselves; remove it"
            ) from error.__cause__
        raise


def loops_shaped_by(step: Step, before: lp.LoopKernel, after: lp.LoopKernel) -> set[str]:
    """The loops that a step of loopy's made, tagged or ordered."""
    named = {name for kind, name in step.references() if kind == "iname"}
    return named | (after.all_inames() - before.all_inames())


def check_loops_survive(shaped: Set[str], before: lp.LoopKernel, after: lp.LoopKernel) -> None:
    if lost := sorted(shaped & (before.all_inames() - after.all_inames())):
        raise RecipeError(
            f"it replaces the loop {lost[0]}, so the earlier step on that loop would have no "
            "effect; remove that step"
        )

"""facemass's own steps. A pipeline's begins a schedule, and a multiplier's adds to it.

docs/steps.md explains their keywords.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from facemass.codegen.mma_shapes import ROWS
from facemass.codegen.stagger import Stagger
from facemass.device import WARP
from facemass.errors import NotApplicable, RecipeError, at_step
from facemass.graph.forms import Forms
from facemass.graph.repeats import with_repeats
from facemass.graph.single import SingleProduct
from facemass.schedule import pipelines
from facemass.schedule.multipliers import Baked, RegisterTiles
from facemass.schedule.registry import STEPS, StepKind
from facemass.schedule.schedule import Schedule
from facemass.schedule.step import Step
from facemass.schedule.tensor_cores import TensorCores

_USUAL_EARLY, _ALL_COLUMNS = 48, 2**16


def schedule_of(forms: Forms, steps: Sequence[Step]) -> Schedule | None:
    """What the steps of a recipe choose, loopy's aside. None if it has only those."""
    schedule = None
    for index, step in enumerate(steps):
        kind, arguments = STEPS[step.name].kind, step.call_arguments()
        try:
            if kind == StepKind.PIPELINE and schedule:
                raise NotApplicable("it must come first, and a recipe has only one of its kind")
            if kind == StepKind.PIPELINE:
                schedule = globals()[step.name](forms, **arguments)
            elif kind == StepKind.MULTIPLIER:
                if not schedule and step.name != "bake_matrix":
                    raise NotApplicable("it needs `stage`, `stage_private` or `convey` before it")
                schedule = globals()[step.name](schedule or stage_private(forms), **arguments)
        except RecipeError as error:
            raise at_step(error, index, step.name) from error.__cause__
    return schedule


def stage(
    forms: Forms,
    elements: int,
    threads: int,
    groups_per_unit: int | None = None,
    teams: int = 1,
    double_buffer: bool = False,
    prefetch: bool = False,
    scratch: bool = False,
    rewrite: bool = False,
    early: int | None = None,
    stagger: int = 0,
    pace: int = 0,
    **options: Any,
) -> Schedule:
    if (double_buffer or prefetch or scratch or teams > 1) and not groups_per_unit:
        raise RecipeError("double_buffer, prefetch, scratch and teams need groups_per_unit")
    if double_buffer + scratch + (teams > 1) > 1 or (teams > 1 and threads % WARP):
        raise RecipeError("choose one of double_buffer, scratch and teams, which need whole warps")
    if double_buffer and (early is not None or options.get("ahead") or stagger or pace):
        raise RecipeError("double_buffer times its own loads; leave out early, ahead and stagger")
    pipeline: pipelines.Pipeline = pipelines.Single()
    if double_buffer:
        pipeline = pipelines.DoubleBuffered(groups_per_unit, prefetch=prefetch)
    elif groups_per_unit:
        pipeline = pipelines.Persistent(groups_per_unit, teams, prefetch, scratch)
    single = forms.single if not (rewrite or scratch) and forms.is_single else None
    if not (single or double_buffer) and early is None:
        early = _USUAL_EARLY
    options |= {"early": early, "stagger": Stagger(stagger, pace)}
    return _begun(forms, single, elements, threads, pipeline, **options)


def convey(
    forms: Forms,
    elements: int,
    threads: int,
    movers: int,
    groups_per_unit: int = 1,
    depth: int = 2,
    prefetch: int = 0,
    **options: Any,
) -> Schedule:
    single = forms.single if forms.is_single else None
    single = single.by_component if single and single.is_separable else single
    pipeline = pipelines.Conveyed(groups_per_unit, 1, prefetch, movers, depth)
    return _begun(forms, single, elements, threads, pipeline, **options)


def stage_private(forms: Forms, elements: int = 1) -> Schedule:
    single = forms.single if forms.is_single else None
    return _begun(forms, single, elements, 1, pipelines.Private())


def relay(
    forms: Forms,
    elements: int,
    teams: int,
    groups_per_unit: int = 1,
    slots: int = 16,
    compact: bool = False,
    tickets: bool = False,
    queue: bool = False,
    rewrite: bool = False,
    **options: Any,
) -> Schedule:
    """A team has a warp for each band of orbits and each run of slots."""
    if elements % slots or slots % 16:
        raise NotApplicable("slots must divide elements, and be a multiple of 16")
    single = (forms.moved if rewrite else forms.single).by_component
    schedule = _begun(forms, single, elements, WARP, pipelines.Single(), **options)
    schedule = fold_matrix(schedule, slots, compact)
    shape, (region,) = schedule.multiplier(0), schedule.phases.regions
    assert isinstance(shape, TensorCores)
    bands, runs = shape.tasks(region, elements)
    pipeline = pipelines.Relay(groups_per_unit, teams, tickets=tickets, queue=queue)
    return replace(schedule, threads=WARP * bands * runs, pipeline=pipeline)


def stream(
    forms: Forms,
    elements: int,
    threads: int,
    groups_per_unit: int = 1,
    rewrite: bool = False,
    wide: bool = False,
    stagger: int = 0,
    pace: int = 0,
    **options: Any,
) -> Schedule:
    single = forms.moved if rewrite else forms.single
    pipeline, start = pipelines.Stream(groups_per_unit, **options), Stagger(stagger, pace)
    return _begun(forms, single, elements, threads, pipeline, wide=wide, stagger=start)


def walk(forms: Forms, threads: int, align: bool = False, **options: Any) -> Schedule:
    single, pipeline = forms.single.by_component, pipelines.Walk(**options)
    schedule = _begun(forms, single, threads, threads, pipelines.Single(), align=align)
    return replace(schedule.multiplying(Baked(fold=pipeline.fold)), pipeline=pipeline)


def bake_matrix(
    schedule: Schedule, repeated: bool = False, region: int | None = None, **options: Any
) -> Schedule:
    multiplier = Baked(**options, fills_team=bool(schedule.single))
    if not repeated:
        return schedule.multiplying(multiplier, region)
    if region is not None:
        raise RecipeError("repeated makes regions of its own; leave out region")
    if not schedule.single or schedule.threads == 1 or schedule.pipeline.buffers > 1:
        raise NotApplicable("repeated needs `stage` of one product, without double_buffer")
    if schedule.multipliers:
        raise NotApplicable("no region is left for it")
    schedule = replace(schedule, graph=with_repeats(schedule.single))
    schedule = schedule.multiplying(Baked(in_place=True, fold=multiplier.fold), 0)
    return schedule.multiplying(replace(multiplier, fold=False), 1)


def tile_registers(
    schedule: Schedule, slots: int, rows: int, vector: int = 1, region: int | None = None
) -> Schedule:
    if rows % vector:
        raise RecipeError(f"rows ({rows}) must be a multiple of vector ({vector})")
    is_given = schedule.single and schedule.single.given
    return schedule.multiplying(RegisterTiles(slots, rows, 1 if is_given else vector), region)


def use_tensor_cores(
    schedule: Schedule,
    rows: int = ROWS,
    slots: int = 16,
    resident: int | None = None,
    region: int | None = None,
    **options: Any,
) -> Schedule:
    shape = TensorCores(rows, slots, resident=resident or 0, **options)
    if schedule.single:
        is_whole = resident is None and not (shape.fold or shape.local)
        resident = _ALL_COLUMNS if is_whole else shape.resident
        shape = replace(shape, stack=True, joined=not shape.fold, resident=resident)
    if shape.compact and not shape.local:
        raise RecipeError("compact is for a matrix in local memory; add local")
    if shape.local and shape.resident:
        raise RecipeError("a matrix is either local or resident")
    return schedule.multiplying(shape, region)


def fold_matrix(schedule: Schedule, slots: int = 16, compact: bool = False) -> Schedule:
    options = {"fold": True, "local": True, "stack": True, "compact": compact}
    return use_tensor_cores(schedule, 8, slots, **options)


def _begun(
    forms: Forms,
    single: SingleProduct | None,
    elements: int,
    threads: int,
    pipeline: pipelines.Pipeline,
    traces: bool = False,
    **options: Any,
) -> Schedule:
    graph = single.graph if single else forms.traced if traces else forms.graph
    facts = graph, forms.dtype, forms.lies_by_rows(graph), single
    return Schedule(*facts, elements, threads, pipeline, **options)

"""`stream`: warps feed tensor cores straight from global memory, with the matrix in local memory.

It is for matrices that outgrow the registers. Nothing is staged and no warp waits for another, so
the loads of one overlap the arithmetic of the rest. What stays in registers is either all of a
task's sums, or all of one component's operands.
"""

from functools import partial

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import GROUPS, LANE, TURN, less, optimisation_barrier, turns_of
from facemass.device import WARP, Device
from facemass.graph.nodes import Node
from facemass.graph.single import COMPONENT, ROW_RUN
from facemass.lower.arrays import GlobalMemory
from facemass.lower.direct.epilogue_prefetch import EpiloguePrefetch
from facemass.lower.direct.folded_tasks import FoldedTasks
from facemass.lower.direct.warp_prefetch import prefetch_factors, prefetch_operands
from facemass.lower.direct.warp_products import Products
from facemass.lower.direct.warp_results import EarlyFactors, Factors, Results
from facemass.lower.direct.warp_tasks import PART, Task, WarpTasks
from facemass.schedule.pipelines import Stream
from facemass.schedule.schedule import Schedule


def stream(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    code, pipeline = memory.code, schedule.pipeline
    assert isinstance(pipeline, Stream)
    tasks = (FoldedTasks if pipeline.fold else WarpTasks)(schedule, memory)
    products = Products(tasks)
    with (
        code.loop(PART.name, pipeline.parts, "g.0"),
        code.each_group("g.1") as group,
        code.loop(LANE.name, schedule.threads, "l.0"),
    ):
        tasks.take_places()
        products.copy_matrix()
        code.mark_start()
        code.barrier()
        total = tasks.tiling.total()
        # Warps that share no data start apart too, each with one from every scheduler.
        lag = LANE // (4 * WARP) * (schedule.stagger.groups // 4) if tasks.share_nothing else 0
        schedule.stagger.write(code, group, total, lag)
        turns = code.let("nturns", turns_of(total, group))
        (_in_turn if pipeline.hold else _by_windows)(tasks, products, group, turns)


def _by_windows(tasks: WarpTasks, products: Products, group: Expression, turns: p.Variable) -> None:
    """The operands pass by a window at a time, and the factors come last."""
    code, load_ahead = tasks.code, tasks.pipeline.load_ahead
    stash = EpiloguePrefetch(tasks) if tasks.pipeline.stash else None
    results = Results(tasks, stash or Factors(tasks))
    lead = min(tasks.pipeline.prefetch, tasks.windows - load_ahead)
    if load_ahead:
        products.load(tasks.locate(group), 0)
    with code.loop(TURN.name, turns.name):
        task, upcoming = (tasks.locate(group + GROUPS * (TURN + n)) for n in (0, 1))
        products.load_shared(task)
        products.sums.clear()
        with code.loop("window", tasks.windows, "unr_hint.1") as window:
            later = partial(_later, tasks, task, upcoming, window)
            if not load_ahead:
                products.load(task, window)
            products.form_operands(task, window)
            if load_ahead:
                # The branch also stops the compiler from delaying the loads.
                more = (less(window + 1, tasks.windows), less(TURN + 1, turns))
                with code.when(p.LogicalOr(more)):
                    products.load(*later(1))
            if lead:
                prefetch_operands(tasks, *later(load_ahead + lead))
            if stash:
                stash.fill(task, window)
            elif lead:
                with code.when(p.Comparison(window, "==", tasks.windows - lead)):
                    prefetch_factors(tasks, task)
            products.multiply(window)
        tasks.unfold_sums(products.sums)
        if stash:
            stash.finish()
        results.compute(task, products.sums)
        results.store(task)


def _later(
    tasks: WarpTasks, task: Task, upcoming: Task, window: Expression, distance: int
) -> tuple[Task, Expression]:
    """The task and the window that come so many windows on."""
    code, same_task = tasks.code, less(window + distance, tasks.windows)
    run = code.let("run", p.If(same_task, task.run, upcoming.run))
    field = code.let("field", p.If(same_task, task.field, upcoming.field))
    return Task(run, field), code.let(
        "later", window + distance - p.If(same_task, 0, tasks.windows)
    )


def _in_turn(tasks: WarpTasks, products: Products, group: Expression, turns: p.Variable) -> None:
    """The operands are held, and the products with them follow one another.

    A step is one run of rows, for one band. Its factors load while it multiplies.
    """
    code, count, share, runs = tasks.code, tasks.memory.count, tasks.share, tasks.all_row_runs
    factors = EarlyFactors(tasks, bool(tasks.memory.cores))
    results = Results(tasks, factors)
    own: dict[Node, Expression] = {COMPONENT: tasks.component, ROW_RUN: tasks.row_run}
    is_complete = [p.Comparison(own[turn], "==", share.turns[turn] - 1) for turn in share.summed]

    def start_step(step: Expression) -> None:
        band = code.let("step", step // runs)
        code.assign(tasks.row_run, step - band * runs)
        tasks.take_band(band)
        factors.fill(task)

    results.clear()
    # Unless it takes the steps for a loop, the compiler delays the loads of their factors.
    steps = code.let("nsteps", tasks.pipeline.hold * runs + count * optimisation_barrier(count))
    with code.loop(TURN.name, turns.name):
        task, upcoming = (tasks.locate(group + GROUPS * (TURN + n)) for n in (0, 1))
        with code.loop("component", tasks.turns, "unr_hint.1") as component:
            if tasks.turns > 1:
                code.assign(tasks.component, component)
            # It would otherwise keep the offset of every node in a register.
            zero = code.let("zero", (TURN + component) * optimisation_barrier(count))
            products.load_shared(task)
            products.load(task, zero)
            start_step(zero)
            if tasks.pipeline.prefetch:
                prefetch_operands(tasks, upcoming, 0)
            products.form_operands(task, 0)
            with code.loop("step", steps.name, "unr_hint.1") as step:
                products.sums.clear()
                products.multiply(0)
                tasks.unfold_sums(products.sums)
                results.compute(task, products.sums, adding=bool(share.summed))
                with code.when(*is_complete):
                    results.store(task)
                    if share.summed:
                        results.clear()
                with code.when(less(step + 1, steps)):
                    start_step(step + 1)

"""`stream`: warps feed tensor cores straight from global memory, with the matrix in local memory.

It is for matrices that outgrow the registers. Nothing is staged and no warp waits for another, so
the loads of one overlap the arithmetic of the rest.
"""

from dataclasses import dataclass
from functools import partial

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.contraction import find_contraction
from facemass.graph.moving import with_factors_moved
from facemass.kernel.expressions import name_of
from facemass.kernel.tags import Contents, find_tag
from facemass.transform.emit import wgmma
from facemass.transform.emit.intrinsics import define_intrinsics
from facemass.transform.emit.mma import find_mma, note_portable_form
from facemass.transform.emit.stagger import Stagger
from facemass.transform.emit.statements import GROUPS, LANE, WARP, Statements, less, turns_of
from facemass.transform.staging.tiles import TURN
from facemass.transform.streaming.folded_tasks import FoldedTasks
from facemass.transform.streaming.local_matrix import LocalMatrix
from facemass.transform.streaming.stash import Stash
from facemass.transform.streaming.warp_prefetch import prefetch_factors, prefetch_operands
from facemass.transform.streaming.warp_sums import PortableSums, Sums, TensorSums
from facemass.transform.streaming.warp_tasks import PART, Division, Task, WarpTasks
from facemass.transform.streaming.warpgroup_sums import WarpgroupSums
from facemass.transform.tags import Dispatch


def stream(
    program: lp.TranslationUnit,
    nodes: int,
    elements: int,
    threads: int,
    groups_per_unit: int = 1,
    parts: int = 1,
    spread: bool = False,
    compact: bool = False,
    load_ahead: bool = True,
    prefetch: int = 0,
    reach: int = 512,
    rewrite: bool = False,
    fold: bool = False,
    warpgroups: bool = False,
    stash: bool = False,
    stagger: int = 0,
    pace: int = 0,
) -> lp.TranslationUnit:
    """A warp computes `nodes` nodes of `elements` elements, a window of eight columns at a time.

    `parts` work-groups share out the nodes, and each holds only its part of the matrix. With
    `spread`, the components of the operand go to different warps. With `compact`, floats take half
    the local memory and are split at each use.

    With `load_ahead`, a window's operands are loaded during the one before. Memory is asked for
    `prefetch` windows before it is loaded, in runs of `reach` bytes. With `stash`, the factors of
    the results are copied to local memory instead.

    With `rewrite`, factors of a whole element move to the side of the product that needs less work.

    With `fold`, a warp also has the mirror image of each of its nodes, at no more multiplications.
    With `warpgroups`, four warps multiply together, by `wgmma`.

    The first `stagger` groups of each part start `pace` cycles apart.
    """
    kernel = program.default_entrypoint
    kernel = with_factors_moved(kernel) if rewrite else kernel
    contraction, code = find_contraction(kernel), Statements(kernel)
    if not (known := find_tag(kernel.arg_dict[name_of(contraction.matrix)], Contents)):
        raise NotApplicable("it needs a matrix that is known in advance")
    division = Division(nodes, elements, threads, parts, spread, wgmma.WARPS if warpgroups else 1)
    blocks = contraction.in_blocks(known.value)
    tasks = (FoldedTasks if fold else WarpTasks)(code, contraction, blocks, division)
    if warpgroups:
        _check_warpgroups(tasks, compact)
    mma = find_mma(kernel, contraction.dtype, warpgroups)
    matrix = LocalMatrix(code, tasks.fragments(), mma, compact, in_words=warpgroups)
    on_tensor_cores = WarpgroupSums if warpgroups else TensorSums
    sums = on_tensor_cores(tasks, matrix, mma, not prefetch) if mma else PortableSums(tasks, matrix)
    lead = min(prefetch, tasks.windows - load_ahead)
    factors = Stash(tasks, asynchronous=bool(mma)) if stash else None
    schedule = _Schedule(
        tasks, sums, factors, load_ahead, lead, reach // contraction.dtype.itemsize
    )

    with (
        code.loop(PART.name, parts, "g.0"),
        code.each_group("g.1") as group,
        code.loop(LANE.name, threads, "l.0"),
    ):
        tasks.take_places()
        matrix.copy(PART, threads)
        sums.publish_matrix()
        code.barrier()
        total = tasks.total()
        # Warps that share no data start apart too, each with one from every scheduler.
        lag = LANE // (4 * WARP) * (stagger // 4) if tasks.share_nothing else 0
        Stagger(stagger, pace).write(code, group, total, lag)
        schedule.write(group, total)
    tiling = Dispatch(tasks.runs * elements, groups_per_unit)
    program = define_intrinsics(program.with_kernel(code.build(code.take()).tagged(tiling)))
    return program if mma else note_portable_form(program, "stream")


def _check_warpgroups(tasks: WarpTasks, compact: bool) -> None:
    if tasks.contraction.dtype != np.float32 or compact or tasks.sides > 1:
        raise NotApplicable("warpgroups needs FP32, and neither compact nor fold")
    if tasks.row_runs * tasks.nodes > wgmma.MAX_ROWS:
        raise NotApplicable(f"a warpgroup can have {wgmma.MAX_ROWS} rows at most")


@dataclass(frozen=True)
class _Schedule:
    tasks: WarpTasks
    sums: Sums
    stash: Stash | None
    load_ahead: bool
    lead: int  # in windows
    reach: int  # in numbers

    def write(self, group: Expression, total: Expression) -> None:
        tasks, sums, code = self.tasks, self.sums, self.tasks.code
        if self.load_ahead:
            sums.load(tasks.locate(group), 0)
        turns = code.let("nturns", turns_of(total, group))
        with code.loop(TURN.name, turns.name):
            task, upcoming = (tasks.locate(group + GROUPS * (TURN + n)) for n in (0, 1))
            sums.begin(task)
            with code.loop("window", tasks.windows, "unr_hint.1") as window:
                later = partial(self._later, task, upcoming, window)
                if not self.load_ahead:
                    sums.load(task, window)
                sums.form_operands(task, window)
                if self.load_ahead:
                    # The branch also stops the compiler from delaying the loads.
                    more = (less(window + 1, tasks.windows), less(TURN + 1, turns))
                    with code.when(p.LogicalOr(more)):
                        sums.load(*later(1))
                if self.lead:
                    prefetch_operands(tasks, *later(self.load_ahead + self.lead), self.reach)
                if self.stash:
                    self.stash.fill(task, window)
                elif self.lead:
                    with code.when(p.Comparison(window, "==", tasks.windows - self.lead)):
                        prefetch_factors(tasks, task, self.reach)
                sums.multiply(task, window)
            sums.finish()
            if self.stash:
                self.stash.finish()
            tasks.store(task, sums.sums, self.stash.read if self.stash else None)

    def _later(
        self, task: Task, upcoming: Task, window: Expression, distance: int
    ) -> tuple[Task, Expression]:
        """The task and the window that come so many windows on."""
        code, windows = self.tasks.code, self.tasks.windows
        same_task = less(window + distance, windows)
        run = code.let("run", p.If(same_task, task.run, upcoming.run))
        field = code.let("field", p.If(same_task, task.field, upcoming.field))
        return Task(run, field), code.let("later", window + distance - p.If(same_task, 0, windows))

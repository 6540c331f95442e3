"""When a sweep's loads start.

A work-item that loads, computes and stores one node after another waits for memory each time. So it
starts what its registers hold before the barrier, and the rest in bursts of several passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from facemass.graph.nodes import Load
from facemass.graph.work import Kind, Work

_MAX_UNROLLED_PASSES = 12
_WAVES = ((Kind.INDEX, Kind.PLAIN), (Kind.GATHER, Kind.PICK))


@dataclass
class Loading:
    work: Work
    passes: int
    burst: int = 1  # passes
    early: dict[Kind, list[Load]] = field(default_factory=dict)
    late: list[list[Load]] = field(default_factory=list)  # those that others wait for come first

    @property
    def bursts(self) -> int:
        return -(-self.passes // self.burst)


def plan_loads(
    sweeps: Sequence[Work],
    elements: int,
    threads: int,
    words: int,
    registers: int | None,
    held: int,
) -> list[Loading]:
    """Plans a phase's loads. Until its barrier, `held` registers are taken. A real has `words`.

    With no limit on `registers`, all loads start early.
    """
    loadings = [Loading(work, -(-work.jobs * elements // threads)) for work in sweeps]
    if threads == 1:
        return [replace(loading, burst=loading.passes) for loading in loadings]
    if registers is None:
        return [replace(x, burst=x.passes, early=dict(x.work.movable)) for x in loadings]

    def size(loads: Sequence[Load]) -> int:
        return sum(1 if load.is_integer else words for load in loads)

    free = registers - held
    for kind in (Kind.INDEX, Kind.PLAIN, Kind.GATHER):
        for loading in loadings:
            loads = loading.work.movable.get(kind, [])
            # Gathers would load their indices a second time.
            waits = kind == Kind.GATHER and Kind.INDEX not in loading.early
            if not loads or waits or loading.passes > _MAX_UNROLLED_PASSES:
                continue
            if (needed := loading.passes * size(loads)) <= free:
                loading.early[kind], free = loads, free - needed

    for loading in loadings:
        left = {k: x for k, x in loading.work.movable.items() if k not in loading.early}
        late = [[load for kind in kinds for load in left.get(kind, ())] for kinds in _WAVES]
        each = max(1, sum(map(size, late)))
        longest = max(1, min(_MAX_UNROLLED_PASSES, (free + held) // each))
        loading.burst = -(-loading.passes // -(-loading.passes // longest))
        loading.late = [loads for loads in late if loads and loading.burst > 1]
    return loadings

"""A whole graph in one launch on a CPU: a core takes a tile that fits its cache."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.graph.nodes import products_in
from facemass.strategies.candidate import Candidate, Subject
from facemass.transform.fusing.baked import Baked
from facemass.transform.fusing.register_tiles import RegisterTiles
from facemass.transform.fusing.schedule import Schedule

_CACHE_BYTES = 32 * 1024
_IN_SCRATCH = {"scratch": True, "groups_per_unit": 4}


def candidates(subject: Subject) -> Iterator[Candidate]:
    graph, device, dtype = subject.graph_on("cpu"), subject.device, subject.problem.dtype
    products = products_in(graph)
    rows = max((product.rows for product in products if product.lines == 1), default=0)
    widest = min(16, device.vector_bytes // dtype.itemsize)
    registers = 32 if device.vector_bytes >= 64 else 16
    for elements, slots, vectors, vector in combinations(
        (1, 2, 4, 8, 16), (1, 2, 4, 8), range(1, 6), (widest, widest // 2)
    ):
        schedule, block = Schedule(graph, dtype, elements, 1), vector * vectors
        if slots > elements or (slots + 1) * vectors >= registers or block >= max(rows, 1) + vector:
            continue
        promise = 1 / (1 + 0.1 / elements + 0.05 * schedule.rough_local_bytes / _CACHE_BYTES)
        options: dict[str, int] = {"rewrite": True}
        if schedule.rough_local_bytes > device.local_memory:
            options, promise = options | _IN_SCRATCH, promise / 2
        steps = [["stage", [elements, 1], options]]
        if rows:
            filled = rows / (block * -(-rows // block))
            promise *= filled * (vector / widest) ** 0.5 * (1 - 1 / (2 + slots * vectors))
            steps.append(RegisterTiles(slots, block, vector).step)
        elif (slots, vector) != (1, widest):
            continue
        elif products:
            steps.append(Baked().step)
        parameters = {"elements": elements, "slots": slots, "vectors": vectors, "vector": vector}
        yield Candidate(parameters, steps, promise)

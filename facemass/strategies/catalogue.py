"""Families of recipes. A strategy lists its candidates, or raises NotApplicable to say why not."""

from collections.abc import Callable, Iterable

from facemass.strategies import (
    baked,
    baked_staged,
    cpu_vectors,
    fused,
    fused_vectors,
    prefetch_tiling,
    register_tiling,
    repeated_block,
    streaming,
    tensor_cores,
)
from facemass.strategies.candidate import Candidate, Subject

STRATEGIES: dict[str, Callable[[Subject], Iterable[Candidate]]] = {
    module.__name__.rpartition(".")[2]: module.candidates
    for module in (
        fused,
        fused_vectors,
        tensor_cores,
        streaming,
        baked_staged,
        repeated_block,
        baked,
        register_tiling,
        cpu_vectors,
        prefetch_tiling,
    )
}

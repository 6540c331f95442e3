"""Recipes computed from the shape and the device's limits, for when no file has one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from facemass.cache import remember
from facemass.device import Device
from facemass.kernel.problem import Problem
from facemass.transform.step import Step, parse_steps

if TYPE_CHECKING:
    from facemass.graph.outline import Outline, Product

_GROUP_SIZE = 256
_PREFERRED_TILE_BYTES = 24 * 1024
_MAX_TILE_BYTES = 48 * 1024
_MAX_LOADED_WORDS = 96
_MAX_BAKED_BYTES = 24 * 1024  # of nonzeros; more outgrows the instruction cache
_SUM_BYTES = 112  # that one work-item accumulates


def default_recipes(problem: Problem, device: Device) -> list[tuple[Step, ...]]:
    """The fastest first. The last asks nothing of the device or the kernel."""
    return remember(
        "defaults",
        (problem.key, device),
        lambda: [parse_steps(steps) for steps in _recipes(problem, device)],
    )


def _recipes(problem: Problem, device: Device) -> Iterator[list[Any]]:
    from facemass.graph.outline import outline_of

    outline = outline_of(problem)
    threads = min(_GROUP_SIZE, device.max_group_size, device.max_group_shape[0])
    if outline.product and device.type == "cpu":
        yield _vectors_along_rows(outline.product, device)
    elif outline.product:
        yield from _baked(outline.product, device, threads)
        yield from _register_tiled(outline.product, device, threads)
    if outline.node_iname and problem.layout == "C" and device.type != "cpu":
        yield _work_item_per_node(outline, threads)
    split = [outline.element_iname, min(threads, 32 if device.type == "cpu" else 128)]
    inner_tag = "for" if device.type == "cpu" else "l.0"
    yield [["split_iname", split, {"outer_tag": "g.0", "inner_tag": inner_tag}]]


def _vectors_along_rows(product: "Product", device: Device) -> list[Any]:
    vector = min(16, device.vector_bytes // product.itemsize)
    vectors = -(-product.rows // vector)
    # Blocks of equal height that fill the vector registers: 32 with AVX-512, else 16.
    blocks = -(-vectors // (5 if device.vector_bytes >= 64 else 3))
    return [
        ["stage_private", {"elements": 8}],
        ["tile_registers", [4, vector * -(-vectors // blocks)], {"vector": vector}],
        ["tag_inames", ["iblock:g.0"]],
    ]


def _baked(product: "Product", device: Device, threads: int) -> Iterator[list[Any]]:
    if (
        product.matrix is None
        or np.count_nonzero(product.matrix) * product.itemsize > _MAX_BAKED_BYTES
    ):
        return
    shares = -(-product.rows * product.itemsize // _SUM_BYTES)
    for elements in (128, 64, 32):
        count = elements * product.slots * shares
        if count <= threads and _fits(product, device, elements, count, small=elements <= 32):
            yield [["stage", [elements, count], {"groups_per_unit": 16}], ["bake_matrix"]]
            return


def _register_tiled(product: "Product", device: Device, threads: int) -> Iterator[list[Any]]:
    # Loads from local memory and the cache set the pace, so blocks are large and near square.
    rows = min(8, 4 * -(-product.rows // 4))
    for elements in (256, 128, 64, 32, 16, 8, 4, 2):
        slots = 4 if product.columns > 12 else 1
        jobs = -(-elements * product.slots // slots) * -(-product.rows // rows)
        count = min(threads, max(128, 32 * -(-jobs // 32)))
        if _fits(product, device, elements, count, small=elements <= 64):
            vector = {"vector": 16 // product.itemsize}
            yield [["stage", [elements, count]], ["tile_registers", [slots, rows], vector]]
            return


def _fits(product: "Product", device: Device, elements: int, threads: int, small: bool) -> bool:
    """A tile with few elements may take more local memory, sooner than shrink further."""
    room = min(device.local_memory, _MAX_TILE_BYTES if small else _PREFERRED_TILE_BYTES)
    loaded = product.loaded_words(elements, threads)
    return product.tile_bytes(elements) <= room and loaded <= _MAX_LOADED_WORDS


def _work_item_per_node(outline: "Outline", threads: int) -> list[Any]:
    nodes, element = min(outline.nodes, threads), outline.element_iname
    return [
        ["split_iname", [element, threads // nodes], {"outer_tag": "g.0", "inner_tag": "l.1"}],
        ["split_iname", [outline.node_iname, nodes], {"outer_tag": "g.1", "inner_tag": "l.0"}],
    ]

"""`stage`: a work-group moves tiles of elements in and out through local memory.

Global memory is then read and written in long contiguous runs, whatever the multiplication does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.transform.contraction import (
    FIELD,
    Contraction,
    element_axis,
    element_loop,
    find_contraction,
    name_of,
    reads,
    replace_reads,
    substitute,
    with_product,
)
from facemass.transform.statements import LANE, Statements, less, smaller
from facemass.transform.tiles import OPERAND, PRODUCT, declare_tiles, multiply_plainly

GROUPS = p.Variable("ngroups")
_SECTOR_BYTES = 32


def stage(
    program: lp.TranslationUnit,
    elements: int,
    threads: int,
    groups_per_unit: int | None = None,
    align: bool = False,
) -> lp.TranslationUnit:
    """Gives each work-group of `threads` work-items a tile of `elements` elements.

    With `groups_per_unit`, only so many groups start on each compute unit, and each loops over
    tiles, loading the next into registers while it multiplies the current one.

    With `align` (layout F), each row of the result is written in whole memory sectors. Rows start
    anywhere, so each is cut at its own place, and tiles overlap by a sector.
    """
    kernel = program.default_entrypoint
    contraction = find_contraction(kernel)
    code = Statements(kernel)
    tiles = _Tiles(code, contraction, elements, threads, align)
    staging = declare_tiles(code, contraction, elements, threads, tiles.by_rows, groups_per_unit)

    if groups_per_unit:
        code.arguments.append(lp.ValueArg(GROUPS.name, np.int32, is_input=True))
        groups = code.loop("group", GROUPS.name, "g.0")
    else:
        groups = code.loop("group", str(tiles.fields * tiles.padded_count), "g.0", step=tiles.step)

    with groups as group, code.loop(LANE.name, threads, "l.0"):
        tile = tiles.locate(group)
        tiles.fetch_operands(tile)
        tiles.fetch_factors(tile)
        if groups_per_unit:
            turns = code.let("nturns", (tiles.total() - group + GROUPS - 1) // GROUPS)
            with code.loop("turn", turns.name) as turn:
                tile, upcoming = (tiles.locate(group + GROUPS * (turn + n)) for n in (0, 1))
                tiles.fill()
                tiles.fetch_operands(upcoming)
                code.barrier()
                multiply_plainly(code, staging)
                code.barrier()
                tiles.drain(tile)
                tiles.fetch_factors(upcoming)
        else:
            tiles.fill()
            code.barrier()
            multiply_plainly(code, staging)
            code.barrier()
            tiles.drain(tile)
    return program.with_kernel(code.build(code.take()).tagged(staging))


@dataclass(frozen=True)
class _Tile:
    first: Expression  # its first element
    field: Expression


@dataclass(frozen=True)
class _Point:
    """The node that a work-item moves in one pass over a tile."""

    register: Expression  # the number of the pass
    slot: Expression
    node: Expression
    position: Expression  # among the tile's nodes, in memory order


class _Tiles:
    """Writes the statements that move a tile between global memory, registers and local memory."""

    def __init__(
        self, code: Statements, contraction: Contraction, elements: int, threads: int, align: bool
    ) -> None:
        self.code, self.contraction = code, contraction
        self.elements, self.threads = elements, threads
        kernel, result = code.kernel, contraction.result
        self.iel, self.count = element_loop(kernel, result)
        self.fields = kernel.get_constant_iname_length(FIELD) if FIELD in contraction.outer else 1
        self.by_rows = self._strides(result)[element_axis(kernel, result)] == 1

        self.overlap = _SECTOR_BYTES // contraction.dtype.itemsize if align and self.by_rows else 0
        self.step = elements - self.overlap
        if self.overlap and (self.step < 1 or elements % self.overlap):
            raise NotApplicable(f"align needs elements to be a larger multiple of {self.overlap}")
        # With several fields a group's number is tile * fields + field, so that the groups that
        # share a tile's factors run together and find them in the cache.
        self.padded_count = self.count + self.overlap + (self.step - 1 if self.fields > 1 else 0)

        self.column, self.row = contraction.columns[-1], contraction.rows[-1]
        self.operands, self.outputs = list(contraction.operands()), list(contraction.outputs())
        self.operand_registers = self._registers([e for *_, e in self.operands], self.column)
        self.factor_registers = [self._registers([e], self.row) for _, e in self.outputs]

    def total(self) -> Expression:
        return self.fields * self.code.let(
            "ntiles", (self.count + self.overlap - 1) // self.step + 1
        )

    def locate(self, number: Expression) -> _Tile:
        if self.fields == 1:
            return _Tile(self.code.let("first", number * self.step - self.overlap), 0)
        tile = self.code.let("tile", number // self.fields)
        first = self.code.let("first", tile * self.step - self.overlap)
        return _Tile(first, self.code.let("field", number - tile * self.fields))

    def fetch_operands(self, tile: _Tile) -> None:
        with self._sweep(self.column) as point:
            self._fetch(self.operand_registers, tile, point, self.column)

    def fetch_factors(self, tile: _Tile) -> None:
        """Loads what multiplies the product, so that it arrives during the multiplication."""
        for (target, _), registers in zip(self.outputs, self.factor_registers, strict=True):
            if registers:
                with self._sweep(self.row) as point:
                    self._fetch(registers, tile, self._aligned(point, tile, target), self.row)

    def fill(self) -> None:
        with self._sweep(self.column) as point:
            for component, first_column, value in self.operands:
                at = (component * self.elements + point.slot, first_column + point.node)
                loaded = self._from_registers(value, self.operand_registers, point, self.column)
                self.code.assign(OPERAND[at], loaded)

    def drain(self, tile: _Tile) -> None:
        for (target, value), registers in zip(self.outputs, self.factor_registers, strict=True):
            with self._sweep(self.row) as unaligned:
                point = self._aligned(unaligned, tile, target)
                value = with_product(
                    self._from_registers(value, registers, point, self.row),
                    lambda component, row, at=point: PRODUCT[
                        component * self.elements + at.slot, row
                    ],
                )
                # Outside the branch below, the reads of all passes can be under way at once.
                value = self.code.let("value", value, self.contraction.dtype)
                element = self.code.let("element", tile.first + point.slot)
                inside = [less(element, self.count)]
                if self.overlap:
                    inside += [less(-1, element), less(unaligned.slot, self.step)]
                place = self.code.let("at", tile.first * self._nodes(self.row) + point.position)
                if self._is_contiguous(target, self.row):
                    inside = [less(place, self.count * self._nodes(self.row))]
                with self.code.when(*inside):
                    access = self._access(target, self.row, tile, point, element, place)
                    self.code.assign(access, value)

    @contextmanager
    def _sweep(self, node_iname: str) -> Iterator[_Point]:
        """Passes over all nodes of a tile, neighbouring work-items at neighbouring addresses."""
        code, nodes = self.code, self._nodes(node_iname)
        run = self.elements if self.by_rows else nodes
        whole, rest = divmod(self.elements * nodes, self.threads)
        with code.unrolled("pass", whole + bool(rest)) as number:
            position = LANE + self.threads * number
            if self.threads % run:
                fast, slow = position % run, position // run
            else:
                fast, slow = LANE % run, LANE // run + self.threads // run * number
            slot, node = (fast, slow) if self.by_rows else (slow, fast)
            with code.when(not rest or p.LogicalOr((less(number, whole), less(LANE, rest)))):
                yield _Point(number, code.let("slot", slot), code.let("node", node), position)

    def _aligned(self, point: _Point, tile: _Tile, target: p.Subscript) -> _Point:
        """The point moved along its row of the result, so that the row's run starts a sector."""
        if not self.overlap:
            return point
        start = substitute(target, {self.iel: 0, self.row: point.node, FIELD: tile.field})
        address = sum(i * s for i, s in zip(start.index_tuple, self._strides(target), strict=True))
        shifted = point.slot + self.overlap - p.BitwiseAnd((address, self.overlap - 1))
        slot = self.code.let("slot", smaller(shifted, self.elements - 1))
        return _Point(point.register, slot, point.node, point.position)

    def _fetch(
        self, registers: dict[p.Subscript, p.Variable], tile: _Tile, point: _Point, node_iname: str
    ) -> None:
        # Beyond the last element a load repeats it. That needs no branch, and is never stored.
        nodes, element = self._nodes(node_iname), smaller(tile.first + point.slot, self.count - 1)
        element = self.code.let("element", p.Max((element, 0)) if self.overlap else element)
        place = smaller(tile.first * nodes + point.position, self.count * nodes - 1)
        place = self.code.let("at", place)
        for read, register in registers.items():
            access = self._access(read, node_iname, tile, point, element, place)
            self.code.assign(register[point.register], access)

    def _access(
        self,
        access: p.Subscript,
        node_iname: str,
        tile: _Tile,
        point: _Point,
        element: Expression,
        place: Expression,
    ) -> p.Subscript:
        # Where one element's nodes follow another's, one index runs through all of them.
        if self._is_contiguous(access, node_iname):
            return substitute(access, {self.iel: 0, node_iname: place, FIELD: tile.field})
        return substitute(access, {self.iel: element, node_iname: point.node, FIELD: tile.field})

    def _is_contiguous(self, access: p.Subscript, node_iname: str) -> bool:
        by_element_and_node = access.index_tuple[-2:] == tuple(
            p.variables(f"{self.iel} {node_iname}")
        )
        strides = self._strides(access)[-2:]
        return not self.by_rows and by_element_and_node and strides == (self._nodes(node_iname), 1)

    def _registers(
        self, values: list[Expression], node_iname: str
    ) -> dict[p.Subscript, p.Variable]:
        passes = -(-self.elements * self._nodes(node_iname) // self.threads)
        return {
            read: self.code.variable(f"{name_of(read)}_loaded", self.contraction.dtype, (passes,))
            for read in reads(p.Sum(tuple(values)))
        }

    def _from_registers(
        self,
        value: Expression,
        registers: dict[p.Subscript, p.Variable],
        point: _Point,
        node_iname: str,
    ) -> Expression:
        value = replace_reads(
            value, lambda r: registers[r][point.register] if r in registers else r
        )
        return substitute(value, {node_iname: point.node})

    def _nodes(self, node_iname: str) -> int:
        return self.contraction.extents[node_iname]

    def _strides(self, access: p.Subscript) -> tuple[Expression, ...]:
        return tuple(axis.stride for axis in self.code.kernel.arg_dict[name_of(access)].dim_tags)

"""A work-item's own element, and the statements that both kinds of walk are made of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import LANE
from facemass.graph.nodes import Load, Node, Store
from facemass.graph.single import SingleProduct
from facemass.lower.tiling import Point, Spot, Tiling
from facemass.lower.values import Place, Values


class Result(NamedTuple):
    store: Store
    node: Expression
    value: Expression


class Walker:
    """One that has no element loads the nearest, and stores nothing."""

    def __init__(self, share: SingleProduct, tiling: Tiling, spot: Spot) -> None:
        self.share, self.tiling, self.spot = share, tiling, spot
        self.memory, self.code, self.dtype = tiling.memory, tiling.memory.code, tiling.memory.dtype
        self.element = self.code.let("element", tiling.nearest(spot.first + LANE))

    def at(self, node: Expression, given: Mapping[Node, Expression] = {}) -> Values:
        return Values(self.memory, Place(self.element, node, {**self.spot.turns, **given}))

    def load(self, loads: Sequence[Load], node: Expression) -> dict[Node, Expression]:
        values = self.at(node)
        return {x: self.code.let(f"{x.array}_loaded", values.entry(x), self.dtype) for x in loads}

    def results(
        self,
        node: Expression,
        products: Sequence[Expression],
        loaded: Mapping[Node, Expression] = {},
    ) -> list[Result]:
        """The results at a node, given a product for each run of rows."""
        stores, (member,) = self.share.stores, self.share.stack.members
        values = self.at(node, {**loaded, **dict(zip(member, products, strict=True))})
        named = (
            self.code.let("value", x, self.dtype) for x in values.of([x.value for x in stores])
        )
        return [Result(store, node, value) for store, value in zip(stores, named, strict=True)]

    def choose(
        self,
        number: p.Variable,
        cases: Iterable[Sequence[str]],
        given: Sequence[p.Variable],
        written: Expression,
    ) -> None:
        """Runs the lines of one case."""
        lines = [f"switch ({number}) {{"]
        for n, case in enumerate(cases):
            # NVIDIA's compiler would merge the ends of the cases, and pass literals in registers.
            mark = ["#ifdef __NV_CL_C_VERSION", f'__asm__ volatile("// {n}");', "#endif"]
            lines += [f"case {n}: {{" if n else "default: {", *case, *mark, "} break;"]
        self.code.c_instruction([*lines, "}"], [number, *given], written)

    def store(self, results: Iterable[Result]) -> None:
        with self.code.when(*self.tiling.exists(self.spot.first + LANE)):
            for store, node, value in results:
                self.code.assign(self.at(node).entry(store), value)

    def store_aligned(self, result: Result, passed: p.Variable, *index: Expression) -> None:
        """Stores what another lane has passed, so that the group's run starts a sector."""
        own = Point(0, LANE, result.node, (), {}, like=result.node)
        point = self.tiling.aligned(own, self.spot, result.store)
        value = self.code.let("value", passed[*index, point.slot], self.dtype)
        with self.code.when(*point.in_mesh):
            self.code.assign(Values(self.memory, point.place(self.spot)).entry(result.store), value)

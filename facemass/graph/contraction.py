"""Finds the matrix product in a kernel, and what is computed before and after it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Self

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction, get_dependencies
from pymbolic import flatten
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.kernel.definition import FIELD
from facemass.kernel.expressions import Rewriter, factors_of, name_of, replace_reads, substitute
from facemass.kernel.tags import Contents, IsMatrix, find_tag

# Short loops around the product (faces, directions) are written out, up to this many passes.
_MAX_WRITTEN_OUT = 64
_PLACEHOLDER = p.Variable("_product")


@dataclass(frozen=True)
class Contraction:
    """result = after(sum over columns of matrix[rows, columns] * before(batch, columns)).

    The last of `rows` and of `columns` runs over an element's nodes.
    """

    matrix: p.Subscript
    result: p.Subscript
    before: Expression
    after: Expression  # reads the product as _product[batch index, row index]
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    batch: tuple[str, ...]
    outer: frozenset[str]  # loops over elements and fields
    extents: Mapping[str, int]
    dtype: np.dtype
    # If `after` is only a term: the run-time values that it is summed over, each with its last.
    summed: tuple[tuple[p.Variable, int], ...] = ()

    def count(self, inames: Sequence[str]) -> int:
        return prod(self.extents[iname] for iname in inames)

    def axes(self, inames: Sequence[str]) -> tuple[int, ...]:
        """The matrix's axes that these inames run along."""
        return tuple(self.matrix.index_tuple.index(p.Variable(iname)) for iname in inames)

    def flattened(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.transpose(self.axes(self.rows + self.columns)).reshape(
            self.count(self.rows), -1
        )

    def known_blocks(self, kernel: lp.LoopKernel) -> np.ndarray:
        """The matrix as (row run, node, column run, node)."""
        if not (known := find_tag(kernel.arg_dict[name_of(self.matrix)], Contents)):
            raise NotApplicable("it needs a matrix that is known in advance")
        nodes, columns = self.extents[self.rows[-1]], self.extents[self.columns[-1]]
        return self.flattened(known.value).reshape(self.count(self.rows[:-1]), nodes, -1, columns)

    def operands(self) -> Iterator[tuple[int, int, Expression]]:
        """(batch index, first column, values along the column node) for each run of columns."""
        nodes = self.extents[self.columns[-1]]
        for component, batch in enumerate(self._points(self.batch)):
            for run, leading in enumerate(self._points(self.columns[:-1])):
                yield component, run * nodes, self._written_out(self.before, batch | leading)

    def outputs(self) -> Iterator[tuple[p.Subscript, Expression]]:
        """(target, values along the row node) for each component of the result."""
        components = sorted(get_dependencies(self.result.index) - self.outer - {self.rows[-1]})
        for point in self._points(components):
            yield substitute(self.result, point), self._written_out(self.after, point)

    @property
    def is_separable(self) -> bool:
        """Whether each component of the operand has its own component of the result."""
        return len(self.batch) == 1 and self.batch[0] in get_dependencies(self.result.index)

    def of_component(self, number: p.Variable) -> Self:
        """The contraction for the one component of the operand that a run-time value names."""
        if not self.is_separable:
            raise NotApplicable("it needs a result with one component for each of the operand's")
        at = {self.batch[0]: number}
        after = replace_product(self.after, lambda _, row: _PLACEHOLDER[0, row])
        return replace(
            self,
            result=substitute(self.result, at),
            before=substitute(self.before, at),
            after=substitute(after, at),
            batch=(),
            outer=self.outer | {number.name},
        )

    def in_turn(self, component: p.Variable, run: p.Variable | None = None) -> Self:
        """Its share for the one component, and the one run of rows, that run-time values name."""
        runs, rows = (self.rows[:-1], self.rows[-1:]) if run else ((), self.rows)
        if len(self.batch) > 1 or len(runs) > 1:
            raise NotApplicable("it needs at most one loop over components, and one over matrices")
        at = dict.fromkeys(self.batch, component) | dict.fromkeys(runs, run)
        summed = set(at) - get_dependencies(self.result.index)
        after = replace_product(
            _term_of(self.after, summed), lambda *_: _PLACEHOLDER[0, flat_index(rows, self.extents)]
        )
        return replace(
            self,
            result=substitute(self.result, at),
            before=substitute(self.before, at),
            after=substitute(after, at),
            rows=rows,
            batch=(),
            outer=self.outer | {variable.name for variable in (component, run) if variable},
            summed=tuple((at[name], self.extents[name] - 1) for name in sorted(summed)),
        )

    def _points(self, inames: Sequence[str]) -> Iterator[dict[str, int]]:
        if self.count(inames) > _MAX_WRITTEN_OUT:
            raise NotApplicable(f"the loops {', '.join(inames)} are too long to write out")
        for values in product(*(range(self.extents[iname]) for iname in inames)):
            yield dict(zip(inames, values, strict=True))

    def _written_out(self, expr: Expression, point: Mapping[str, int]) -> Expression:
        def write_out(reduction: Reduction) -> Expression:
            if str(reduction.operation) != "sum":
                raise NotApplicable(f"only sums can be staged, not {reduction.operation}")
            points = self._points(reduction.inames)
            return p.Sum(tuple(self._written_out(reduction.expr, at) for at in points))

        return substitute(Rewriter(reduction=write_out)(expr), point)


def find_contraction(kernel: lp.LoopKernel) -> Contraction:
    matrices = [arg for arg in kernel.args if find_tag(arg, IsMatrix)]
    if len(matrices) != 1 or len(kernel.instructions) != 1:
        raise NotApplicable("it needs a kernel that is one statement with a matrix in it")
    (matrix,), (statement,) = matrices, kernel.instructions
    if statement.assignee_name in get_dependencies(statement.expression):
        raise NotApplicable("it cannot work in place")
    found: list[tuple[p.Subscript, tuple[str, ...], list[Expression]]] = []

    def cut_out(reduction: Reduction) -> Expression:
        inames, term = _nested_sum(reduction)
        factors = factors_of(term)
        read = next((f for f in factors if reads(f) == [f] and name_of(f) == matrix.name), None)
        if read is None:
            return Reduction(reduction.operation, reduction.inames, cutter(reduction.expr))
        columns = get_dependencies(read.index) & set(inames)
        others = [factor for factor in factors if factor is not read]
        varying = [factor for factor in others if get_dependencies(factor) & columns]
        found.append((read, tuple(i for i in inames if i in columns), varying))
        # Sums that the matrix has no part in are done after it.
        rest = p.Product((*(factor for factor in others if factor not in varying), _PLACEHOLDER))
        left = tuple(iname for iname in inames if iname not in columns)
        return Reduction(reduction.operation, left, rest) if left else rest

    cutter = Rewriter(reduction=cut_out)
    after = cutter(statement.expression)
    if len(found) != 1 or not found[0][2] or matrix.name in get_dependencies(after):
        raise NotApplicable(f"it needs one sum over a product with {matrix.name}")
    read, summed, varying = found[0]
    before = p.Product(tuple(varying))

    result = statement.assignee
    for access in (result, *reads(before), *reads(after)):
        if any(reads(index) for index in access.index_tuple):
            raise NotApplicable(f"{name_of(access)} is gathered, which cannot be staged")
    axes = [getattr(index, "name", "") for index in read.index_tuple]
    node = getattr(result.index_tuple[-1], "name", "")
    if "" in axes or len(set(axes)) < len(axes) or node not in axes:
        raise NotApplicable("it must come before steps that split the matrix's loops")
    rows = (*(iname for iname in axes if iname not in (*summed, node)), node)
    columns = tuple(iname for iname in axes if iname in summed)

    outer = element_inames(kernel, result) | (statement.within_inames & {FIELD})
    free = (get_dependencies(before) & kernel.all_inames()) - _reduced_inames(before)
    batch = tuple(sorted(free - outer - set(columns)))
    if set(batch) & set(rows):
        raise NotApplicable("a factor of the product varies along both rows and columns")

    extents = {i: kernel.get_constant_iname_length(i) for i in kernel.all_inames() - outer}
    if tuple(extents[iname] for iname in axes) != matrix.shape:
        raise NotApplicable(f"the loops must cover all of {matrix.name}")
    at = (flat_index(batch, extents), flat_index(rows, extents))
    after = substitute(after, {_PLACEHOLDER.name: _PLACEHOLDER[at]})
    dtype = matrix.dtype.numpy_dtype
    return Contraction(read, result, before, after, rows, columns, batch, outer, extents, dtype)


def is_one_product(kernel: lp.LoopKernel) -> bool:
    try:
        contraction = find_contraction(kernel)
        return any(contraction.operands()) and any(contraction.outputs())
    except NotApplicable:
        return False


def element_axis(kernel: lp.LoopKernel, result: p.Subscript) -> int:
    shape = kernel.arg_dict[name_of(result)].shape
    axes = [axis for axis, length in enumerate(shape) if not isinstance(length, int)]
    if len(axes) != 1:
        raise NotApplicable("the result must have one axis of run-time length, for the elements")
    return axes[0]


def lies_by_rows(kernel: lp.LoopKernel, result: p.Subscript) -> bool:
    """Whether the element axis is the fastest, as in layout F."""
    return kernel.arg_dict[name_of(result)].dim_tags[element_axis(kernel, result)].stride == 1


def element_inames(kernel: lp.LoopKernel, result: p.Subscript) -> frozenset[str]:
    return get_dependencies(result.index_tuple[element_axis(kernel, result)])


def element_loop(kernel: lp.LoopKernel, result: p.Subscript) -> tuple[str, Expression]:
    """The iname that runs over elements, and their number."""
    axis = element_axis(kernel, result)
    index = result.index_tuple[axis]
    if not isinstance(index, p.Variable):
        raise NotApplicable("it must come before steps that split the loop over elements")
    return index.name, kernel.arg_dict[name_of(result)].shape[axis]


def with_product(expr: Expression, tile: p.Variable, slot: Expression, elements: int) -> Expression:
    """An output's values, the product read from a tile that has `elements` slots per component."""
    return replace_product(expr, lambda component, row: tile[component * elements + slot, row])


def replace_product(
    expr: Expression, read: Callable[[Expression, Expression], Expression]
) -> Expression:
    """`read` takes the component and the row."""
    return replace_reads(expr, lambda r: read(*r.index_tuple) if r.aggregate == _PLACEHOLDER else r)


def flat_index(inames: Sequence[str], extents: Mapping[str, int]) -> Expression:
    index: Expression = 0
    for iname in inames:
        index = index * extents[iname] + p.Variable(iname)
    return flatten(index)


def reads(*exprs: Expression) -> list[p.Subscript]:
    """The distinct array reads in expressions, in order, the product aside."""
    seen: dict[p.Subscript, p.Subscript] = {}
    for expr in exprs:
        replace_reads(expr, lambda read: seen.setdefault(read, read))
    return [read for read in seen if read.aggregate != _PLACEHOLDER]


def _term_of(expr: Expression, inames: set[str]) -> Expression:
    """That whose sum over `inames` is `expr`."""
    if not inames:
        return expr
    if isinstance(expr, Reduction) and str(expr.operation) == "sum":
        term = _term_of(expr.expr, inames - set(expr.inames))
        left = tuple(iname for iname in expr.inames if iname not in inames)
        return Reduction(expr.operation, left, term) if left else term
    if isinstance(expr, p.Product):
        has_product = [_PLACEHOLDER.name in get_dependencies(factor) for factor in expr.children]
        if sum(has_product) == 1:
            parts = zip(expr.children, has_product, strict=True)
            return p.Product(tuple(_term_of(x, inames) if has else x for x, has in parts))
    raise NotApplicable("it needs a result that is a plain sum of terms, each with one product")


def _nested_sum(expr: Expression) -> tuple[tuple[str, ...], Expression]:
    inames: tuple[str, ...] = ()
    while isinstance(expr, Reduction) and str(expr.operation) == "sum":
        inames, expr = (*inames, *expr.inames), expr.expr
    return inames, expr


def _reduced_inames(expr: Expression) -> set[str]:
    inames: set[str] = set()

    def visit(reduction: Reduction) -> Expression:
        inames.update(reduction.inames, _reduced_inames(reduction.expr))
        return reduction

    Rewriter(reduction=visit)(expr)
    return inames

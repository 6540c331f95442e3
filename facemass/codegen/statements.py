"""Writes loopy statements in program order, for the lowering of a schedule."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.kernel.data import ConcurrentTag, Iname, parse_tag
from pymbolic import flatten
from pymbolic.typing import Expression

from facemass.codegen.tags import Scratch
from facemass.kernel.loopy_versions import loopy_domain, names_in
from facemass.kernel.tags import Contents
from facemass.kernel.target import Target

LANE, GROUPS, TURN = map(p.Variable, ("lane", "ngroups", "turn"))


class _SharedSet(frozenset):
    """One that many statements have. loopy hashes it once, and a plain one for each of them."""

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        key_builder.rec(key_hash, frozenset(self))


class Statements:
    """New loops, variables and statements for a kernel. Each statement runs after the last."""

    def __init__(self, kernel: lp.LoopKernel, within: frozenset[str] = frozenset()) -> None:
        self.kernel = kernel
        self.within = within
        self.statements: list[lp.InstructionBase] = []
        # loopy infers a size's type from the loops that it bounds, and those may be replaced.
        self.arguments = [
            a.copy(dtype=kernel.index_dtype) if a.name in kernel.all_params() and not a.dtype else a
            for a in kernel.args
        ]
        self.shared: dict[object, Any] = {}  # what several writers may ask for, such as a table
        self._start = 0, within
        self._conditions: frozenset[Expression] = frozenset()
        self._domains = list(kernel.domains)
        self._inames = dict(kernel.inames)
        self._nesting = set(kernel.loop_priority)
        self._temporaries = dict(kernel.temporary_variables)
        self._new_name = kernel.get_var_name_generator()
        self._new_id = kernel.get_instruction_id_generator()

    @contextmanager
    def loop(
        self, name: str, length: int | str, tag: str | None = None, *, step: int = 1
    ) -> Iterator[p.Variable]:
        """A loop of ceil(length / step) passes. A length in text may name run-time values."""
        name = self._new_name(name)
        names = sorted(lp.symbolic.get_dependencies(lp.symbolic.parse(str(length))))
        bounds = f"0 <= {step} * {name} < {length}"
        self._domains.append(loopy_domain(f"[{', '.join(names)}] -> {{[{name}]: {bounds}}}"))
        self._inames[name] = Iname(name, frozenset([parse_tag(tag)] if tag else []))
        self.within |= {name}
        yield p.Variable(name)
        self.within -= {name}

    def each_group(self, axis: str) -> AbstractContextManager[p.Variable]:
        """The work-groups that loop over tiles. Their number becomes an argument of the kernel."""
        self.arguments.append(lp.ValueArg(GROUPS.name, np.int32, is_input=True))
        return self.loop("group", GROUPS.name, axis)

    def unrolled(self, name: str, length: int) -> AbstractContextManager[p.Variable]:
        """A loop for the OpenCL compiler to unroll, which it does far faster than loopy."""
        return self.loop(name, length, "unr_hint")

    @contextmanager
    def each(self, *lengths: int) -> Iterator[tuple[Expression, ...]]:
        """Unrolled loops, in any order. One of a single pass is left out."""
        with ExitStack() as nest:
            yield tuple(nest.enter_context(self.unrolled("i", n)) if n > 1 else 0 for n in lengths)

    @contextmanager
    def nested(self, name: str, length: int) -> Iterator[p.Variable]:
        """An unrolled loop that loopy may not exchange with those around it."""
        outside = [n for n in self.within if not self._inames[n].tags_of_type(ConcurrentTag)]
        with self.unrolled(name, length) as loop:
            self._nesting |= {(outer, loop.name) for outer in outside}
            yield loop

    @contextmanager
    def when(self, *conditions: Expression | bool) -> Iterator[None]:
        outside = self._conditions
        self._conditions |= {condition for condition in conditions if condition is not True}
        yield
        self._conditions = outside

    def mark_start(self) -> None:
        """Here, before any loop over tiles, is where `at_start` will write."""
        self._start = len(self.statements), self.within

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is written in it runs once, and in all work-items."""
        (count, within), outside = self._start, (self.within, self._conditions)
        self.statements, later = self.statements[:count], self.statements[count:]
        self.within, self._conditions = within, frozenset()
        yield
        self.mark_start()
        self.statements += later
        self.within, self._conditions = outside

    def local_table(self, name: str, values: np.ndarray, threads: int) -> p.Variable:
        """Integers in local memory, from where the compiler cannot move them into registers."""
        values = values.astype(np.int32).ravel()
        if (key := values.tobytes()) not in self.shared:
            given, count = self.constant(name, values), len(values)
            self.shared[key] = table = self.variable(name, np.int32, (count,), local=True)
            self.align(table, 16)
            with self.at_start(), self.loop("entry", count, step=threads) as turn:
                entry = self.let("entry", LANE + threads * turn)
                with self.when(less(entry, count)):
                    self.assign(table[entry], given[entry])
        return self.shared[key]

    def anew_each_turn(self, value: Expression) -> Expression:
        """An optimisation barrier: the value plus a zero that the compiler cannot see through.

        What follows from it would otherwise be computed once for all tiles, and fill the registers.
        """
        return value + (TURN >> 30 & 1) if TURN.name in self.within else value

    def variable(
        self, name: str, dtype: np.dtype | type, shape: tuple[int, ...] = (), local: bool = False
    ) -> p.Variable:
        name = self._new_name(name)
        space = lp.AddressSpace.LOCAL if local else lp.AddressSpace.PRIVATE
        self._temporaries[name] = lp.TemporaryVariable(name, dtype, shape, address_space=space)
        return p.Variable(name)

    def align(self, variable: p.Variable, alignment: int) -> None:
        old = self._temporaries[variable.name]
        self._temporaries[old.name] = old.copy(alignment=alignment)

    def scratch(self, name: str, dtype: np.dtype, length: int) -> p.Variable:
        """In global memory, with so many entries for each of the looping groups. At first zeros."""
        name, space = self._new_name(name), lp.AddressSpace.GLOBAL
        self._temporaries[name] = lp.TemporaryVariable(
            name, dtype, (GROUPS * length,), address_space=space, tags=frozenset([Scratch(length)])
        )
        return p.Variable(name)

    def reshape(self, variable: p.Variable, shape: tuple[int, ...], order: str) -> None:
        old = self._temporaries[variable.name]
        self._temporaries[old.name] = lp.TemporaryVariable(
            old.name, old.dtype, shape, address_space=old.address_space, order=order
        )

    def constant(self, name: str, values: np.ndarray, vector_length: int = 1) -> p.Variable:
        """An argument that holds `values`."""
        contents = Contents.of(values, vector_length)
        if known := next(
            (a for a in self.arguments[len(self.kernel.args) :] if contents in a.tags), None
        ):
            return p.Variable(known.name)
        name, array = self._new_name(name), contents.value
        roles = {"is_input": True, "is_output": False, "tags": frozenset([contents])}
        self.arguments.append(lp.GlobalArg(name, array.dtype, array.shape, order="C", **roles))
        return p.Variable(name)

    def let(self, name: str, value: Expression, dtype: np.dtype | type = np.int32) -> p.Variable:
        """Names a value. loopy would rewrite `%` and `//` inside a subscript, slowly and badly."""
        variable = self.variable(name, dtype)
        self.assign(variable, flatten(value) if dtype is np.int32 else value)
        return variable

    def digits(self, number: Expression, extents: Sequence[int]) -> list[Expression]:
        """The place in a grid, whose last axis runs fastest, that has this number."""
        place = []
        for axis, extent in enumerate(extents):
            stride, digit = prod(extents[axis + 1 :]), 0
            if extent > 1:
                digit = self.let("place", divided(number, stride, extent * stride))
            number = number - stride * digit
            place.append(digit)
        return place

    def assign(self, target: Expression, value: Expression) -> None:
        self._add(lp.Assignment(target, value, id=self._new_id("statement")))

    def call(self, targets: tuple[Expression, ...], call: Expression) -> None:
        """The function returns the first target, and is given the addresses of the others."""
        self._add(lp.CallInstruction(targets, call, id=self._new_id("statement")))

    def c_instruction(
        self, lines: Iterable[str], reads: Sequence[p.Variable], writes: Expression
    ) -> None:
        names = frozenset(variable.name for variable in reads)
        identifier = self._new_id("statement")
        self._add(lp.CInstruction((), "\n".join(lines), names, (writes,), id=identifier))

    def barrier(self, memory: str = "local") -> None:
        """Makes the work-group's work-items wait for each other."""
        name = self._new_id("barrier")
        self._add(lp.BarrierInstruction(name, synchronization_kind="local", mem_kind=memory))

    def _add(self, statement: lp.InstructionBase) -> None:
        self.statements.append(
            statement.copy(within_inames=self.within, predicates=self._conditions)
        )

    def take(self) -> list[lp.InstructionBase]:
        """The statements written so far, which are then forgotten."""
        statements, self.statements = self.statements, []
        return statements

    def build(self, statements: Sequence[lp.InstructionBase]) -> lp.LoopKernel:
        """The kernel that runs `statements` in order, without what they no longer use."""
        # Barriers and bounds are the step's business: loopy cannot follow computed indices,
        # and would add a barrier between any two accesses to a tile or a result.
        # Verification checks both.
        shared = {
            n for n, t in self._temporaries.items() if t.address_space != lp.AddressSpace.PRIVATE
        }
        shared |= {
            n for s in statements for n in s.assignee_var_names() if n in self.kernel.arg_dict
        }
        sharing = {s.id for s in statements if not shared.isdisjoint(s.dependency_names())}
        unsynchronised = _SharedSet((name, "any") for name in sharing)
        chained = [
            statement.copy(
                depends_on=frozenset(previous.id for previous in statements[max(0, n - 1) : n]),
                depends_on_is_final=True,
                no_sync_with=unsynchronised if statement.id in sharing else frozenset(),
            )
            for n, statement in enumerate(statements)
        ]
        used = {name for statement in chained for name in statement.dependency_names()}
        used |= {name for domain in self._domains for name in names_in(domain)}
        kernel = self.kernel.copy(
            instructions=chained,
            domains=self._domains,
            inames=self._inames,
            loop_priority=frozenset(self._nesting),
            temporary_variables={n: v for n, v in self._temporaries.items() if n in used},
            args=[a for a in self.arguments if a.name in used or isinstance(a, lp.ValueArg)],
            target=Target(),
            silenced_warnings=[*self.kernel.silenced_warnings, "write_race(statement*)"],
            options=self.kernel.options.copy(
                enforce_array_accesses_within_bounds="no_check",
                enforce_variable_access_ordered="no_check",
            ),
        )
        return lp.remove_unused_inames(kernel)


def turns_of(tiles: Expression, group: Expression) -> Expression:
    """How many tiles a work-group gets, when they are assigned round robin."""
    return (tiles - group + GROUPS - 1) // GROUPS


def optimisation_barrier(count: Expression) -> Expression:
    """A zero that the compiler cannot see through, made from a count given at run time."""
    return p.RightShift(count, 31)


def less(left: Expression, right: Expression) -> Expression:
    return p.Comparison(left, "<", right)


def smaller(left: Expression, right: Expression) -> Expression:
    return p.Min((left, right))


def quotient(numerator: Expression, divisor: int, limit: int) -> Expression:
    """numerator // divisor for 0 <= numerator < limit, as a multiplication and a shift.

    A compiler that does not know the range takes eight instructions.
    """
    for shift in range(31):
        factor = -(-(1 << shift) // divisor)
        if limit * factor < 2**31 and limit * (factor * divisor - (1 << shift)) < 1 << shift:
            return p.RightShift(numerator * factor, shift)
    return numerator // divisor


def divided(value: Expression, divisor: int, limit: int) -> Expression:
    """The same, with nothing to compute where the limit or the divisor allow."""
    return 0 if limit <= divisor else value if divisor == 1 else quotient(value, divisor, limit)


def component(vector: Expression, index: int, length: int) -> Expression:
    return vector if length == 1 else p.Lookup(vector, f"s{index}")

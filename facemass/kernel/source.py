"""The text of a kernel's domain and instructions, as loops, rules and assignments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from facemass.kernel import formula
from facemass.kernel.definition import Kernel
from facemass.kernel.expressions import free_names, to_formula
from facemass.kernel.functions import RESERVED_WORDS
from facemass.kernel.parsing import parse

_ASSIGNMENT = re.compile(
    r"(?P<type><[\w. ]*>)?\s*(?:\w+\s*:(?!=))?"
    r"(?P<left>[^=]+?)(?P<sign>[-+*/:]?=)(?P<right>[^=].*?);?({.*})?"
)
_WORD = re.compile(r"[A-Za-z_]\w*")
_UPDATE = re.compile(r"[-+*/]=")
_BLOCK = re.compile(r"for\s(?P<loops>[\w, ]+)|with\s*{.*}")
_PREDICATE = re.compile(r"[{,]\s*if\s*=")
_OPERATORS = ("+", "-", "*", "/")
_DOMAIN_WORDS = {"and", "or", "not", "mod", "min", "max"}
_CHOICE = "write `array[...] = value`, with `a if condition else b` for a choice"


class Mistake(Exception):
    """In the statement that is being read."""


@dataclass(frozen=True)
class Loop:
    start: Expression
    stop: Expression  # may name run-time sizes


@dataclass(frozen=True)
class Assignment:
    text: str
    left: Expression
    right: Expression
    is_rule: bool
    declares: bool  # it starts with <>
    enclosing: frozenset[str]  # the loops of the `for` blocks that it stands in


def parse_loops(kernel: Kernel, sizes: Mapping[str, int]) -> dict[str, Loop]:
    text = re.sub(r"\b\w+\b", lambda word: str(sizes.get(word[0], word[0])), kernel.domain)
    parameters = f"[{', '.join(kernel.run_time_sizes)}] -> "
    try:
        domain = isl.Set(parameters + text[text.index("{") :])
    except (isl.Error, ValueError):
        raise kernel.mistake(_fault_of_domain(kernel)) from None

    if domain.is_empty():
        raise kernel.mistake("the domain is empty, as some loop ends before it starts")
    loops, count = {}, domain.dim(isl.dim_type.set)
    box = isl.Set.universe(domain.space)
    for name, (_, position) in domain.get_var_dict(isl.dim_type.set).items():
        if name in {*kernel.arrays, *RESERVED_WORDS}:
            owner = "an array" if name in kernel.arrays else "something in OpenCL C"
            raise kernel.mistake(f"{name} is the name of a loop and of {owner}")
        alone = domain.eliminate(isl.dim_type.set, position + 1, count - position - 1)
        box &= alone.eliminate(isl.dim_type.set, 0, position)
        try:
            ends = [bound(position).get_pieces() for bound in (domain.dim_min, domain.dim_max)]
            ((_, first),), ((_, last),) = ends
        except (isl.Error, ValueError):
            raise kernel.mistake(f"the loop {name} needs one start, and one end after it") from None
        loops[name] = Loop(lp.symbolic.aff_to_expr(first), lp.symbolic.aff_to_expr(last + 1))
    if (
        box != domain
        or domain.get_basic_sets()[0].dim(isl.dim_type.div)
        or domain.n_basic_set() > 1
    ):
        raise kernel.mistake("a loop's bounds cannot depend on other loops, nor leave gaps")
    return loops


def _fault_of_domain(kernel: Kernel) -> str:
    listed, _, bounds = (_WORD.findall(part) for part in kernel.domain.partition(":"))
    for word in bounds:
        if word not in {*listed, *kernel.size_meanings, *_DOMAIN_WORDS}:
            sizes = ", ".join(kernel.size_meanings)
            return f"in the domain, {word} is neither among its loops nor one of the sizes {sizes}"
    return "the domain must be as in {[iel, j]: 0 <= iel < nelements and 0 <= j < ndofs}"


def values_along(
    index: tuple[Expression, ...], loops: Mapping[str, Loop], counts: Mapping[str, int]
) -> np.ndarray:
    """(axes, passes): the index in each pass of the loops that it names."""
    named = {n: loops[n] for entry in index for n in free_names(entry) if n in loops}
    ranges = (np.arange(*evaluate((x.start, x.stop), counts)) for x in named.values())
    grid = dict(zip(named, np.meshgrid(*ranges), strict=True))
    entries = [formula.evaluate(to_formula(entry), {**counts, **grid}) for entry in index]
    spread = np.broadcast_arrays(*entries, *grid.values())
    return np.array([values.ravel() for values in spread[: len(index)]])


def parse_assignments(kernel: Kernel, loops: Mapping[str, Loop]) -> Iterator[Assignment]:
    blocks: list[list[str]] = []
    for text in _logical_lines(kernel):
        if _PREDICATE.search(text):
            raise kernel.mistake(f"a statement cannot have a condition; {_CHOICE}", text)
        if block := _BLOCK.fullmatch(text):
            blocks.append(re.findall(r"\w+", block["loops"] or ""))
        elif text == "end":
            del blocks[-1:]
        elif parts := _ASSIGNMENT.fullmatch(text):
            yield _assignment(kernel, parts, loops, frozenset(chain(*blocks)))
        else:
            raise kernel.mistake(f"this is no assignment; {_CHOICE}", text)


def _assignment(
    kernel: Kernel, parts: re.Match[str], loops: Mapping[str, Loop], enclosing: frozenset[str]
) -> Assignment:
    text, sign, value = parts[0], parts["sign"], parts["right"]
    if _UPDATE.fullmatch(sign):
        value = f"{parts['left']} {sign[0]} ({value})"
    try:
        left, right = parse(parts["left"], loops), parse(value, loops)
    except SyntaxError as error:
        raise kernel.mistake(f"it does not parse: {error.msg}", text) from None
    is_rule = sign == ":="
    if not isinstance(left, p.Variable | (p.Call if is_rule else p.Subscript)):
        raise kernel.mistake("the left side must be one array, temporary or rule", text)
    return Assignment(text, left, right, is_rule, bool(parts["type"]), enclosing)


def _logical_lines(kernel: Kernel) -> Iterator[str]:
    """A statement goes on while a bracket is open, or an operator stands at the line break."""
    lines = [
        x for line in kernel.instructions.splitlines() if (x := line.partition("#")[0].strip())
    ]
    text = ""
    for line, following in pairwise([*lines, ""]):
        if line.startswith(("//", "/*")):
            raise kernel.mistake("a comment among the instructions starts with #", line)
        text = " ".join([*text.split(), *line.removesuffix("\\").split()])
        is_open = sum(map(text.count, "([{")) > sum(map(text.count, ")]}"))
        goes_on = line.endswith((*_OPERATORS, "=", "\\")) or following.startswith(_OPERATORS)
        if not is_open and not goes_on:
            yield text
            text = ""
    if text:
        raise kernel.mistake("it never ends; look for an open bracket", text)

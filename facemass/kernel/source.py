"""The text of a kernel's domain and instructions, as loops, rules and assignments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import brief
from facemass.kernel.definition import Kernel

_ASSIGNMENT = re.compile(
    r"(?P<type><[\w. ]*>)?\s*(?:\w+\s*:(?!=))?"
    r"(?P<left>[^=]+?)(?P<sign>:?=)(?P<right>[^=].*?)({.*})?"
)
# Each statement names its own loops and follows the one before, so these blocks add nothing.
_BLOCK = re.compile(r"end|for\s[\w, ]+|with\s*{.*}")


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


def parse_loops(kernel: Kernel, sizes: Mapping[str, int]) -> dict[str, Loop]:
    text = re.sub(r"\b\w+\b", lambda word: str(sizes.get(word[0], word[0])), kernel.domain)
    parameters = f"[{', '.join(kernel.run_time_sizes)}] -> "
    try:
        domain = isl.Set(parameters + text[text.index("{") :])
    except (isl.Error, ValueError):
        raise kernel.mistake(
            "the domain must be as in {[iel, j]: 0 <= iel < nelements and 0 <= j < ndofs}, with "
            f"no other sizes than {', '.join(kernel.size_meanings)}"
        ) from None

    loops, count = {}, domain.dim(isl.dim_type.set)
    box = isl.Set.universe(domain.space)
    for name, (_, position) in domain.get_var_dict(isl.dim_type.set).items():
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


def parse_assignments(kernel: Kernel, loops: Mapping[str, Loop]) -> Iterator[Assignment]:
    # To loopy, `max(a, b)` is always a reduction over a. Here it is one only if a is a loop.
    of_two = re.compile(rf"\b(max|min)(?=\s*\((?![\s(\[]*({'|'.join(loops)})\s*[,\]]))")
    for text in _logical_lines(kernel):
        if _BLOCK.fullmatch(text):
            continue
        if not (parts := _ASSIGNMENT.fullmatch(text)):
            hint = "write `array[...] = value`, with `a if condition else b` for a choice"
            raise kernel.mistake(f"this is no assignment; {hint}", text)
        try:
            left, right = (
                lp.symbolic.parse(of_two.sub(r"f\1", parts[side])) for side in ("left", "right")
            )
        except Exception as error:
            raise kernel.mistake(f"it does not parse: {brief(error, 120)}", text) from None
        is_rule = parts["sign"] == ":="
        if not isinstance(left, p.Variable | (p.Call if is_rule else p.Subscript)):
            raise kernel.mistake("the left side must be one array, temporary or rule", text)
        yield Assignment(text, left, right, is_rule, declares=bool(parts["type"]))


def _logical_lines(kernel: Kernel) -> Iterator[str]:
    """A statement goes on until its brackets are closed."""
    text = ""
    for line in kernel.instructions.splitlines():
        text = " ".join(f"{text} {line.partition('#')[0]}".split())
        if text and sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")):
            yield text
            text = ""
    if text:
        raise kernel.mistake("a bracket is never closed", text)

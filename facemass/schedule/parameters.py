"""The values that a step's parameters may take.

A check returns the value in one plain form, or raises ValueError with what it expected. No other
text from a recipe reaches loopy or the source code.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

_NAME = r"[A-Za-z][A-Za-z0-9_]{0,62}"
_LOOP_TAG = r"[gl]\.[0-2]|l\.auto|for|unr|unr_hint|unr_hint\.[1-9]\d?|ilp|ilp\.unr|ilp\.seq|vec"
_LOOP_TAGS = "g.0 to g.2, l.0 to l.2, l.auto, for, unr, unr_hint, ilp, ilp.seq or vec"
_ACCESS = rf"{_NAME}(\[{_NAME}(,{_NAME})*\])?"


@dataclass(frozen=True)
class Parameter:
    check: Callable[[Any], Any]
    refers_to: str | None = None  # an "iname", "array", "temporary" or "rule" of the program
    convert: Callable[[Any], Any] = lambda value: value  # from the plain form to the step's


def _text(pattern: str, expected: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        tight = re.sub(r" *([^\w ]) *", r"\1", value.strip()) if isinstance(value, str) else ""
        if not re.fullmatch(pattern, tight, re.ASCII):
            raise ValueError(expected)
        return tight

    return check


def _list_of(pattern: str, expected: str) -> Callable[[Any], str]:
    """Written as "a,b" or ["a", "b"]."""
    joined = _text(rf"({pattern})(,({pattern})){{0,15}}", expected)

    def check(value: Any) -> str:
        is_list = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
        return joined(",".join(value) if is_list else value)

    return check


def integer(low: int, high: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\d{1,9}", value, re.ASCII):
            value = int(value)
        if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
            raise ValueError(f"an integer from {low} to {high}")
        return int(value)

    return check


def _or_null(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None or value == "None" else check(value)


def one_of(*choices: str) -> Callable[[Any], str]:
    """Letter case does not matter."""

    def check(value: Any) -> str:
        for choice in choices:
            if str(value).strip().lower() == choice.lower():
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return check


def boolean(value: Any) -> bool:
    return one_of("true", "false")(value) == "true"


def _slabs(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("a pair such as [0, 1]")
    return tuple(map(integer(0, 4), value))


def _iname_tags(value: Any) -> str:
    """Written as "i:tag,j:tag", [["i", "tag"], ...] or {i: "tag"}."""
    pairs = list(value.items()) if isinstance(value, dict) else value
    if isinstance(pairs, list | tuple):
        pairs = [":".join(map(str, p)) if isinstance(p, list | tuple) else p for p in pairs]
    return _list_of(rf"{_NAME}:({_LOOP_TAG})", f"pairs of an iname and one of {_LOOP_TAGS}")(pairs)


def _vector_length(value: Any) -> int:
    if (length := integer(1, 16)(value)) not in (1, 2, 4, 8, 16):
        raise ValueError("1, 2, 4, 8 or 16")
    return length


def _split(names: str) -> list[str]:
    return names.split(",") if names else []


def _address_space(name: str) -> Any:
    from loopy import AddressSpace

    return AddressSpace[name.upper()]


_name = _text(_NAME, "a name of letters, digits and underscores")
_names = _list_of(_NAME, 'names, such as "j,iel_inner"')

NAME, NEW_NAME = Parameter(_name), Parameter(_or_null(_name))
NEW_NAMES, NEW_NAME_LIST = Parameter(_names), Parameter(_names, convert=_split)
INAME = Parameter(_name, "iname")
INAMES = Parameter(lambda value: "" if value in ("", [], ()) else _names(value), "iname")
INAME_LIST = replace(INAMES, convert=_split)
INAME_SET = replace(INAMES, convert=lambda names: frozenset(_split(names)))
ARRAY, RULE = Parameter(_name, "array"), Parameter(_name, "rule")
TEMPORARIES = Parameter(_names, "temporary")
TAG = Parameter(_or_null(_text(_LOOP_TAG, f"one of {_LOOP_TAGS}")))
INAME_TAGS = Parameter(_iname_tags, "iname")
AXIS_TAGS = Parameter(_list_of(r"c|f|N\d|vec", "for each axis c, f, N0 to N9 or vec"))
SPACE = Parameter(one_of("local", "private"), convert=_address_space)
TEMPLATE = Parameter(_text(rf"{_ACCESS}(\*{_ACCESS})*", "a product of array reads"))
ARITHMETIC = Parameter(_text(r"0|base|buffer|base\+buffer", "0, base, buffer or base+buffer"))
SLABS, VECTOR_LENGTH, FLAG = Parameter(_slabs), Parameter(_vector_length), Parameter(boolean)


def between(low: int, high: int, nullable: bool = False) -> Parameter:
    return Parameter(_or_null(integer(low, high)) if nullable else integer(low, high))

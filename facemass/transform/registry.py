"""The allow-list: every step, its parameters, and the values each may take.

A parameter's check returns the value in the form that loopy takes, or raises ValueError with what
it expected. No other text from a recipe reaches loopy or the source code.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_NAME = r"[A-Za-z][A-Za-z0-9_]{0,62}"
_LOOP_TAG = r"[gl]\.[0-2]|l\.auto|for|unr|unr_hint|unr_hint\.[1-9]\d?|ilp|ilp\.unr|ilp\.seq|vec"
_LOOP_TAGS = "g.0 to g.2, l.0 to l.2, l.auto, for, unr, unr_hint, ilp, ilp.seq or vec"
_ACCESS = rf"{_NAME}(\[{_NAME}(,{_NAME})*\])?"


@dataclass(frozen=True)
class Parameter:
    check: Callable[[Any], Any]
    refers_to: str | None = None  # an "iname", "array", "temporary" or "rule" of the program


@dataclass(frozen=True)
class Signature:
    required: Mapping[str, Parameter]
    optional: Mapping[str, Parameter]

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {**self.required, **self.optional}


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
            if str(value).lower() == choice.lower():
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


_name = _text(_NAME, "a name of letters, digits and underscores")
_names = _list_of(_NAME, 'names, such as "j,iel_inner"')

NEW_NAME = Parameter(_or_null(_name))
INAME = Parameter(_name, "iname")
INAMES = Parameter(lambda value: "" if value in ("", [], ()) else _names(value), "iname")
ARRAY, TEMPORARIES = Parameter(_name, "array"), Parameter(_names, "temporary")
TAG = Parameter(_or_null(_text(_LOOP_TAG, f"one of {_LOOP_TAGS}")))
FLAG = Parameter(boolean)
LENGTH = Parameter(integer(1, 2**16))
SMALL = Parameter(integer(1, 256))
REGION = Parameter(integer(0, 255))
SPACE = Parameter(one_of("local", "private"))
_ARITHMETIC = Parameter(_text(r"0|base|buffer|base\+buffer", "0, base, buffer or base+buffer"))
_SPLIT = {"outer_iname": NEW_NAME, "inner_iname": NEW_NAME, "outer_tag": TAG, "inner_tag": TAG,
          "slabs": Parameter(_slabs)}  # fmt: skip
_FETCH = {"temporary_name": NEW_NAME, "default_tag": TAG, "temporary_address_space": SPACE,
          "fetch_bounding_box": FLAG}  # fmt: skip

STEPS: dict[str, Signature] = {
    # loopy's transformations, under its names for them and for their parameters
    "split_iname": Signature({"split_iname": INAME, "inner_length": LENGTH}, _SPLIT),
    "chunk_iname": Signature({"split_iname": INAME, "num_chunks": LENGTH}, _SPLIT),
    "join_inames": Signature({"inames": INAMES}, {"new_iname": NEW_NAME, "tag": TAG}),
    "tag_inames": Signature({"iname_to_tag": Parameter(_iname_tags, "iname")}, {"force": FLAG}),
    "rename_iname": Signature(
        {"old_iname": INAME, "new_iname": Parameter(_name)}, {"existing_ok": FLAG}
    ),
    "prioritize_loops": Signature({"loop_priority": INAMES}, {}),
    "split_reduction_inward": Signature({"inames": INAMES}, {}),
    "split_reduction_outward": Signature({"inames": INAMES}, {}),
    "add_prefetch": Signature(
        {"var_name": ARRAY},
        {
            "sweep_inames": INAMES,
            "dim_arg_names": Parameter(_names),
            **_FETCH,
            "fetch_outer_inames": INAMES,
        },
    ),
    "extract_subst": Signature(
        {
            "subst_name": Parameter(_name),
            "template": Parameter(_text(rf"{_ACCESS}(\*{_ACCESS})*", "a product of array reads")),
        },
        {"parameters": Parameter(_names)},
    ),
    "precompute": Signature(
        {"subst_use": Parameter(_name, "rule")},
        {
            "sweep_inames": INAMES,
            "precompute_inames": Parameter(_names),
            **_FETCH,
            "precompute_outer_inames": INAMES,
        },
    ),
    "buffer_array": Signature(
        {"var_name": ARRAY, "buffer_inames": INAMES},
        {
            "init_expression": _ARITHMETIC,
            "store_expression": _ARITHMETIC,
            "default_tag": TAG,
            "temporary_scope": SPACE,
            "fetch_bounding_box": FLAG,
        },
    ),
    "tag_array_axes": Signature(
        {
            "ary_names": TEMPORARIES,
            "dim_tags": Parameter(_list_of(r"c|f|N\d|vec", "for each axis c, f, N0 to N9 or vec")),
        },
        {},
    ),
    "set_temporary_address_space": Signature(
        {"temp_var_names": TEMPORARIES, "address_space": SPACE}, {}
    ),
    # facemass's own
    "add_inames_for_unused_hw_axes": Signature({}, {}),
    "stage": Signature(
        {"elements": Parameter(integer(1, 4096)), "threads": Parameter(integer(1, 4096))},
        {
            "groups_per_unit": Parameter(_or_null(SMALL.check)),
            "align": FLAG,
            "double_buffer": FLAG,
            "prefetch": FLAG,
            "rewrite": FLAG,
            "share": FLAG,
            "scratch": FLAG,
            "early": Parameter(integer(0, 256)),
            "registers": Parameter(_or_null(integer(16, 255))),
        },
    ),
    "stream": Signature(
        {"nodes": SMALL, "elements": SMALL, "threads": Parameter(integer(1, 4096))},
        {
            "groups_per_unit": SMALL,
            "parts": SMALL,
            "spread": FLAG,
            "compact": FLAG,
            "load_ahead": FLAG,
            "prefetch": Parameter(integer(0, 256)),
            "reach": Parameter(integer(64, 4096)),
        },
    ),
    "stage_private": Signature({}, {"elements": SMALL}),
    "bake_matrix": Signature({}, {"repeated": FLAG, "region": REGION, "rows": SMALL}),
    "tile_registers": Signature(
        {"slots": SMALL, "rows": SMALL}, {"vector": Parameter(_vector_length), "region": REGION}
    ),
    "use_tensor_cores": Signature(
        {},
        {
            "rows": SMALL,
            "slots": SMALL,
            "resident": Parameter(_or_null(integer(0, 2**16))),
            "split_once": FLAG,
            "region": REGION,
        },
    ),
}

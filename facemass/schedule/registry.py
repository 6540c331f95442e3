"""The allow-list: every step, with all that the engine knows of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from facemass.schedule import parameters as a
from facemass.schedule.parameters import FLAG, Parameter, between


class StepKind(Enum):
    PIPELINE = auto()  # It begins the schedule.
    MULTIPLIER = auto()  # It adds to that.
    LOOPY = auto()  # It transforms the program that follows.


@dataclass(frozen=True)
class Signature:
    required: Mapping[str, Parameter]
    optional: Mapping[str, Parameter]
    kind: StepKind = StepKind.LOOPY
    more_positional: int = 0  # Beyond these, loopy's order of parameters is not ours.
    moves_data: bool = False  # as a pipeline does, so that it cannot follow one
    needs_tensor_cores: bool = False
    folds: bool = False  # by a matrix's symmetry, as other steps do with the keyword `fold`
    retired: tuple[str, ...] = ()  # keywords that stored recipes may have, and that are dropped

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {**self.required, **self.optional}


_SMALL, _GROUP_SIZE, _LENGTH = between(1, 256), between(1, 4096), between(1, 2**16)
MAX_STAGGER, MAX_PACE = 2**13, 2**16
_STAGGER = {"stagger": between(0, MAX_STAGGER), "pace": between(0, MAX_PACE)}
_REGION, _REGISTERS = between(0, 255), between(16, 255, nullable=True)
_SPLIT = {"outer_iname": a.NEW_NAME, "inner_iname": a.NEW_NAME, "outer_tag": a.TAG,
          "inner_tag": a.TAG, "slabs": a.SLABS}  # fmt: skip
_FETCH = {"temporary_name": a.NEW_NAME, "default_tag": a.TAG, "temporary_address_space": a.SPACE,
          "fetch_bounding_box": FLAG}  # fmt: skip

STEPS: dict[str, Signature] = {
    # loopy's transformations, under its names for them and for their parameters
    "split_iname": Signature({"split_iname": a.INAME, "inner_length": _LENGTH}, _SPLIT),
    "chunk_iname": Signature({"split_iname": a.INAME, "num_chunks": _LENGTH}, _SPLIT),
    "join_inames": Signature(
        {"inames": a.INAME_LIST}, {"new_iname": a.NEW_NAME, "tag": a.TAG}, more_positional=1
    ),
    "tag_inames": Signature({"iname_to_tag": a.INAME_TAGS}, {"force": FLAG}),
    "rename_iname": Signature({"old_iname": a.INAME, "new_iname": a.NAME}, {"existing_ok": FLAG}),
    "prioritize_loops": Signature({"loop_priority": a.INAMES}, {}),
    "split_reduction_inward": Signature({"inames": a.INAME_LIST}, {}),
    "split_reduction_outward": Signature({"inames": a.INAME_LIST}, {}),
    "add_prefetch": Signature(
        {"var_name": a.ARRAY},
        {
            "sweep_inames": a.INAME_LIST,
            "dim_arg_names": a.NEW_NAME_LIST,
            **_FETCH,
            "fetch_outer_inames": a.INAME_SET,
        },
        more_positional=1,
        moves_data=True,
    ),
    "extract_subst": Signature(
        {"subst_name": a.NAME, "template": a.TEMPLATE},
        {"parameters": a.NEW_NAME_LIST},
    ),
    "precompute": Signature(
        {"subst_use": a.RULE},
        {
            "sweep_inames": a.INAME_LIST,
            "precompute_inames": a.NEW_NAMES,
            **_FETCH,
            "precompute_outer_inames": a.INAME_SET,
        },
        more_positional=1,
        moves_data=True,
    ),
    "buffer_array": Signature(
        {"var_name": a.ARRAY, "buffer_inames": a.INAME_LIST},
        {
            "init_expression": a.ARITHMETIC,
            "store_expression": a.ARITHMETIC,
            "default_tag": a.TAG,
            "temporary_scope": a.SPACE,
            "fetch_bounding_box": FLAG,
        },
        moves_data=True,
    ),
    "tag_array_axes": Signature({"ary_names": a.TEMPORARIES, "dim_tags": a.AXIS_TAGS}, {}),
    "set_temporary_address_space": Signature(
        {"temp_var_names": a.TEMPORARIES, "address_space": a.SPACE}, {}
    ),
    # facemass's own
    "add_inames_for_unused_hw_axes": Signature({}, {}),
    "stage": Signature(
        {"elements": _GROUP_SIZE, "threads": _GROUP_SIZE},
        {
            "groups_per_unit": between(1, 256, nullable=True),
            "teams": between(1, 15),
            "align": FLAG,
            "double_buffer": FLAG,
            "prefetch": FLAG,
            "rewrite": FLAG,
            "share": FLAG,
            "inline": FLAG,
            "traces": FLAG,
            "early": between(0, 256),
            "registers": _REGISTERS,
            "ahead": between(0, 2**16),
            "scratch": FLAG,
            **_STAGGER,
        },
        StepKind.PIPELINE,
    ),
    "stream": Signature(
        {"nodes": _SMALL, "elements": _SMALL, "threads": _GROUP_SIZE},
        {
            "groups_per_unit": _SMALL,
            "parts": _SMALL,
            "rewrite": FLAG,
            "spread": FLAG,
            "compact": FLAG,
            "fold": FLAG,
            "warpgroups": FLAG,
            "load_ahead": FLAG,
            "stash": FLAG,
            "window": between(8, 256),
            "hold": between(0, 256),
            "wide": FLAG,
            "prefetch": between(0, 256),
            "reach": between(64, 4096),
            **_STAGGER,
        },
        StepKind.PIPELINE,
        needs_tensor_cores=True,
    ),
    "relay": Signature(
        {"elements": _SMALL, "teams": between(1, 15)},
        {
            "groups_per_unit": _SMALL,
            "slots": _SMALL,
            "compact": FLAG,
            "wide": FLAG,
            "tickets": FLAG,
            "queue": FLAG,
            "align": FLAG,
            "rewrite": FLAG,
        },
        StepKind.PIPELINE,
        folds=True,
        needs_tensor_cores=True,
    ),
    "convey": Signature(
        dict.fromkeys(("elements", "threads", "movers"), _GROUP_SIZE),
        {
            "groups_per_unit": _SMALL,
            "depth": _SMALL,
            "wide": FLAG,
            "prefetch": between(0, 256),
            "registers": _REGISTERS,
        },
        StepKind.PIPELINE,
    ),
    "walk": Signature(
        {"nodes": _SMALL, "threads": _GROUP_SIZE},
        {"fold": FLAG, "parts": _SMALL, "rotate": FLAG, "align": FLAG},
        StepKind.PIPELINE,
    ),
    "stage_private": Signature({}, {"elements": _SMALL}, StepKind.PIPELINE),
    "bake_matrix": Signature(
        {},
        {"repeated": FLAG, "region": _REGION, "rows": _SMALL, "in_place": FLAG, "fold": FLAG},
        StepKind.MULTIPLIER,
    ),
    "tile_registers": Signature(
        {"slots": _SMALL, "rows": _SMALL},
        {"vector": a.VECTOR_LENGTH, "region": _REGION},
        StepKind.MULTIPLIER,
    ),
    "use_tensor_cores": Signature(
        {},
        {
            "rows": _SMALL,
            "slots": _SMALL,
            "resident": between(0, 2**16, nullable=True),
            "fold": FLAG,
            "local": FLAG,
            "compact": FLAG,
            "batch": _SMALL,
            "stack": FLAG,
            "early": between(1, 128, nullable=True),
            "region": _REGION,
        },
        StepKind.MULTIPLIER,
        needs_tensor_cores=True,
        retired=("split_once",),
    ),
    "fold_matrix": Signature(
        {},
        {"slots": _SMALL, "compact": FLAG},
        StepKind.MULTIPLIER,
        folds=True,
        needs_tensor_cores=True,
    ),
}

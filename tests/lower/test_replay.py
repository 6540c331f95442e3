"""A recipe is refused or gives right results: never a traceback, a crash or a hang."""

import pytest
from helpers import SIMPLE, check_operator
from hypothesis import event, given, settings
from hypothesis import strategies as st

import facemass

TILED = [
    ["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}],
    ["split_iname", ["idof", 10], {"inner_tag": "l.1"}],
]
PREFETCH = [
    "add_prefetch",
    ["vec", "f,j,iel_inner"],
    {"temporary_name": "vecf", "default_tag": "l.auto"},
]


def run(queue, steps, sizes=(3, 77)):
    op = facemass.operator("face_mass", queue, order=2, steps=steps)
    for elements in sizes:
        check_operator(op, queue, "face_mass", elements)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [
            *TILED,
            PREFETCH,
            ["tag_array_axes", ["vecf", "N1,N0,N2"]],
            ["add_inames_for_unused_hw_axes"],
        ],
        [
            ["split_iname", ["iel", 6], {"outer_tag": "g.0"}],
            ["join_inames", [["iel_inner", "idof"], "node"], {"tag": "l.0"}],
        ],
        [
            *SIMPLE,
            ["rename_iname", ["idof", "row"]],
            ["chunk_iname", ["row", 2]],
            ["prioritize_loops", ["row_outer,row_inner"]],
        ],
        [*SIMPLE, ["split_iname", ["j", 2]], ["split_reduction_outward", ["j_outer"]]],
        [*SIMPLE, ["split_iname", ["j", 2]], ["split_reduction_inward", ["j_outer"]]],
        [
            *SIMPLE,
            ["buffer_array", ["result", "idof"], {"init_expression": "0", "default_tag": "for"}],
        ],
        [
            *SIMPLE,
            ["add_prefetch", ["vec", "f,j"], {"default_tag": "unr"}],
            ["set_temporary_address_space", ["vec_fetch", "private"]],
        ],
        [
            ["extract_subst", ["scaled", "jac[a,b,c] * vec[a,b,c]"], {"parameters": "a,b,c"}],
            *TILED,
            [
                "precompute",
                ["scaled", "f,j,iel_inner"],
                {"default_tag": "l.auto", "temporary_address_space": "local"},
            ],
        ],
    ],
    ids=lambda steps: steps[-1][0] if steps else "none",
)
def test_loopy_transformations(queue, steps):
    run(queue, steps)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([["split_iname", ["iel", 0]]], "integer from 1"),
        ([["split_iname", ["iel", -4]]], "integer from 1"),
        ([["assume", ["nelements mod 32 = 0"]]], "wrong at other element counts"),
        ([["fix_parameters", {"nelements": 64}]], "wrong at other element counts"),
        ([["tag_array_axes", ["vec", "f,f,f"]]], "vec is an argument"),
        ([["tag_array_axes", ["mat", "f,f,f"]]], "mat is an argument"),
        ([*TILED, ["add_prefetch", ["vec", "j"], {"default_tag": "l.auto"}]], "race"),
        (
            [*TILED, PREFETCH, ["tag_array_axes", ["vecf", "stride:1,stride:1"]]],
            "for each axis c, f",
        ),
        (
            [*TILED, PREFETCH, ["tag_array_axes", ["vecf", "stride:99999999,c"]]],
            "for each axis c, f",
        ),
        ([*TILED, PREFETCH, ["tag_array_axes", ["vecf", "f,f"]]], "give 3 tags, not 2"),
        (
            [
                ["split_iname", ["iel", 65536]],
                ["add_prefetch", ["vec", "f,j,iel_inner"], {"default_tag": "for"}],
            ],
            "bytes of private memory",
        ),
        (
            [["add_prefetch", ["vec", "iel"], {"default_tag": "for"}]],
            "grows with the element count",
        ),
        (
            [["split_iname", ["iel", 512]], ["tag_inames", ["iel_inner:unr,idof:unr,f:unr,j:unr"]]],
            "unrolling makes .* limit is 2048",
        ),
        ([["tag_inames", ["iel:unr"]]], "no fixed length"),
        ([["tag_inames", ["iel:l.0"]]], "needs a fixed length"),
        ([["split_iname", ["iel", 8], {"inner_iname": "i; result[0] = 1"}]], "a name of letters"),
        ([["add_prefetch", ["vec"], {"temporary_name": "x[9]={0}, y"}]], "a name of letters"),
        ([["split_iname", ["iel", 8], {"within": "id:*"}]], "no keyword 'within'"),
        ([["split_iname", ["iel", 8], {"inner_iname": "int"}]], "compiler refused"),
        ([["register_preamble_generators", [[]]]], "no step"),
        ([["split_iname", ["e", 8]]], "step 1, split_iname: no iname 'e'.*: f, idof, iel, j"),
        (
            [["split_iname", ["iel", 8192], {"outer_tag": "g.0", "inner_tag": "l.0"}]],
            "work-group of 8192",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_traps_are_refused(queue, steps, message):
    with pytest.raises(facemass.RecipeError, match=message):
        run(queue, steps)


@st.composite
def recipes(draw):
    """Steps that mostly name loops that exist, so that many recipes get as far as running."""
    inames, steps = ["iel", "idof", "f", "j"], []
    tags = st.sampled_from([None, None, "for", "g.0", "g.1", "l.0", "l.1", "ilp", "unr"])
    for _ in range(draw(st.integers(1, 4))):
        iname, some = (
            draw(st.sampled_from(inames)),
            st.lists(st.sampled_from(inames), min_size=1, max_size=2, unique=True),
        )
        match draw(
            st.sampled_from(
                ["split", "split", "split", "prefetch", "tag", "order", "stage", "bake"]
            )
        ):
            case "split":
                options = {
                    "outer_tag": draw(tags) if draw(st.booleans()) else None,
                    "inner_tag": draw(tags),
                }
                steps.append(
                    [
                        "split_iname",
                        [iname, draw(st.integers(1, 12))],
                        options | {"slabs": [0, draw(st.integers(0, 1))]},
                    ]
                )
                inames = [name for name in inames if name != iname] + [
                    f"{iname}_inner",
                    f"{iname}_outer",
                ]
            case "prefetch":
                array, tag = (
                    draw(st.sampled_from(["vec", "mat", "jac"])),
                    draw(st.sampled_from(["l.auto", "unr", "for"])),
                )
                steps.append(["add_prefetch", [array, draw(some)], {"default_tag": tag}])
            case "tag":
                steps.append(["tag_inames", [f"{iname}:{draw(tags) or 'vec'}"]])
            case "order":
                steps.append(["prioritize_loops", [draw(some)]])
            case "stage":
                sizes = [draw(st.integers(1, 40)), draw(st.integers(1, 70))]
                steps.append(
                    ["stage", sizes, {"groups_per_unit": draw(st.sampled_from([None, 1, 3]))}]
                )
            case "bake":
                steps.append(["bake_matrix"])
    return steps


@settings(max_examples=80)
@given(steps=recipes(), sizes=st.lists(st.integers(2, 700), min_size=2, max_size=2))
def test_a_random_recipe_is_refused_or_right(queue, steps, sizes):
    try:
        run(queue, steps, sizes)
    except facemass.RecipeError as error:
        event("refused")
        assert len(str(error)) < 1000 and "\n" not in str(error)


@pytest.mark.parametrize(
    "template", ["mat[a,b,c]*jac[b,d,c]", "mat[a,b,c]*jac[b,d,c]*vec[b,d,c]", "vec[b,d,c]"]
)
def test_a_template_may_be_any_run_of_factors(queue, template):
    parameters = "a,b,c,d" if "mat" in template else "b,c,d"
    steps = [["extract_subst", ["part", template], {"parameters": parameters}], *SIMPLE]
    check_operator(
        facemass.operator("face_mass", queue, order=1, steps=steps), queue, "face_mass", 9
    )

"""NVRTC compiles a recipe of each step for each family of cards, with none at hand."""

import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import H100, ROOT

from facemass.dialect import CUDA
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.compiler import with_few_registers
from facemass.runtime.generate import generate
from facemass.schedule.registry import STEPS, StepKind
from facemass.schedule.step import parse_steps

HEAVY_SPILL_BYTES = 128
CARDS = {
    name: replace(H100, dialect=CUDA, capability=capability, local_memory=1024 * kib)
    for name, capability, kib in [
        ("sm_80", (8, 0), 163),
        ("sm_90a", (9, 0), 227),
        ("sm_100", (10, 0), 227),
        ("sm_120", (12, 0), 99),
    ]
}
WAVE = ROOT / "examples/wave_stage.hjson"
GRAPH = {"rewrite": True, "share": True, "early": 64, "registers": 128, "ahead": 528}
STREAM = {"groups_per_unit": 1, "stagger": 132, "pace": 200}
RELAY = {"groups_per_unit": 1, "slots": 16, "tickets": True}
# The kernel, order, precision, layout and steps, and an instruction that Hopper's code must have.
RECIPES = {
    "graph": (WAVE, 2, "FP64", "C", [["stage", [16, 128], GRAPH], ["use_tensor_cores"]], "mma"),
    "baked": ("lift", 2, "FP32", "F", [["stage", [128, 256]], ["bake_matrix"]], "__syncthreads"),
    "register tiles": (
        "mass", 4, "FP64", "C",
        [["stage", [96, 128]], ["tile_registers", [2, 4], {"vector": 2}]], "double2",
    ),
    "private": (
        "mass", 1, "FP32", "F",
        [["stage_private", {"elements": 2}], ["bake_matrix"], ["tag_inames", ["iblock:g.0"]]],
        "gid(0)",
    ),
    "convey": (
        "grad", 3, "FP32", "C",
        [["convey", [16, 64, 192], {"wide": True, "registers": 128}], ["fold_matrix"]], "tf32",
    ),
    "relay": ("mass", 4, "FP64", "C", [["relay", [32, 2], RELAY | {"wide": True}]], "async.bulk"),
    "stream": (
        "grad", 3, "FP64", "F", [["stream", [24, 16, 64], STREAM | {"stash": True}]], "cp.async",
    ),
    "warpgroups": (
        "mass", 4, "FP32", "C", [["stream", [40, 16, 256], STREAM | {"warpgroups": True}]], "wgmma",
    ),
    "walk": ("diff", 2, "FP32", "F", [["walk", [4, 128], {"align": True}]], "switch"),
    "loopy's": (
        "face_mass", 2, "FP64", "C",
        [
            ["split_iname", ["iel", 16], {"outer_tag": "g.0", "inner_tag": "l.1"}],
            ["split_iname", ["idof", 10], {"inner_tag": "l.0"}],
            ["add_prefetch", ["vec", "f,j,iel_inner"], {"default_tag": "l.auto"}],
        ],
        "__shared__",
    ),
}  # fmt: skip


def test_each_step_that_restructures_a_kernel_has_a_recipe_here():
    used = {step[0] for recipe in RECIPES.values() for step in recipe[4]}
    assert {name for name, signature in STEPS.items() if signature.kind != StepKind.LOOPY} <= used


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", RECIPES)
def test_it_compiles_without_heavy_spills(name, card):
    pytest.importorskip("cuda.bindings")
    from facemass.runtime.cuda.compiler import architecture_for, compile_source

    kernel, order, precision, layout, steps, instruction = RECIPES[name]
    problem = make_problem(load_kernel(kernel), order, precision, layout, factor="node")
    device = CARDS[card]
    code = generate(problem, parse_steps(steps), device)
    code.check_fits(device)
    assert architecture_for(device) == card
    program, _ = with_few_registers(compile_source(code.source, code.name, card), code, device)
    assert program.spilled_bytes <= HEAVY_SPILL_BYTES
    assert program.registers <= (code.registers or 255)
    if card == "sm_90a":
        assert instruction in code.source.removeprefix(CUDA.prelude) and not code.notes


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("sys.modules['cuda'] = None", "needs the extra facemass[cuda]"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "an NVIDIA GPU and its driver"),
    ],
)
def test_without_the_extra_or_a_card_the_message_says_what_to_install(before, message):
    pytest.importorskip("cuda.bindings")
    script = f"import os, sys; {before}; from facemass.cli.main import main; "
    script += "assert main(['devices']) == 0; sys.exit(main(['bench', '--device', 'cuda']))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1

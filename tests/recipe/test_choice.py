"""Each rule of choice, on made-up devices. A recipe is known by the length of its first split."""

import json
import warnings
from dataclasses import replace

import pytest
from helpers import H100, TITAN_V, recipe_text, write

from facemass.device import Device
from facemass.errors import NotApplicable, RecipeError, RecipeWarning, WrongResult
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel, shipped_kernels
from facemass.paths import user_recipes
from facemass.recipe import choice as choice_module
from facemass.recipe import library
from facemass.recipe.choice import Preferences, choose
from facemass.recipe.library import Library
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps
from facemass.search.catalogue import listing_of

MODEL, ARCHITECTURE, VENDOR, GPU, CPU = (
    f"0000000{n}-0000-0000-0000-000000000000" for n in range(5)
)
DEVICES = f"""
{MODEL}: {{description: "Nine", models: ["Rocket 9"], parent: "{ARCHITECTURE}"}}
{ARCHITECTURE}: {{architecture: "sm_70", parent: "{VENDOR}"}}
{VENDOR}: {{vendor: "acme", type: "gpu", parent: "{GPU}"}}
{GPU}: {{type: "gpu"}}
{CPU}: {{type: "cpu"}}
"""
ROCKET = Device("Rocket 9 16GB", "ACME Inc.", driver="2.0", capability=(7, 0))


def split(length):
    return json.dumps([["split_iname", ["iel", length], {"outer_tag": "g.0", "inner_tag": "l.0"}]])


def alternatives(*pairs):
    return "[" + ", ".join(f"{{{conditions}\nsteps: {split(n)}}}" for conditions, n in pairs) + "]"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Stands in for the shipped recipes. Calling it adds a file to them, or to another folder."""
    monkeypatch.setattr(library, "shipped", lambda _: tmp_path / "package")
    write(tmp_path / "package/devices.hjson", DEVICES)

    def add(entries, uuid=MODEL, folder=tmp_path / "package", precision="FP64"):
        return write(folder / f"face_mass/{uuid}.hjson", recipe_text(entries, uuid, precision))

    return add


def chosen(
    device=ROCKET, size=4, elements=1000, preferences=None, attempt=lambda steps: None, **problem
):
    case = make_problem(load_kernel("face_mass"), size, **problem)
    return choose(case, device, elements, preferences or Preferences(), attempt)[0]


def tile(**arguments):
    choice = chosen(**arguments)
    return "default" if "default is computed" in choice.reason else choice.steps[0][1][1]


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (ROCKET, 1),
        (replace(ROCKET, name="Rocket 90"), 2),
        (replace(ROCKET, name="Rocket 90", capability=None), 3),
        (Device("Other", "Other"), 4),
        (Device("Xeon", "ACME", "cpu"), 5),
    ],
)
def test_the_most_specific_set_wins(package, device, expected):
    for number, uuid in enumerate((MODEL, ARCHITECTURE, VENDOR, GPU, CPU), 1):
        package(f"4: {split(number)}", uuid)
    assert tile(device=device) == expected


@pytest.mark.parametrize(
    "name", ["TITAN V", "NVIDIA TITAN V", "NVIDIA Titan V", "nvidia  titan-v "]
)
def test_all_spellings_of_a_card_match(name):
    assert Library().sets().chain(Device(name, "NVIDIA Corporation"))[0] == TITAN_V
    assert TITAN_V not in Library().sets().chain(Device("TITAN Vx", "NVIDIA Corporation"))


def test_a_mapping_from_names_to_sets(package, tmp_path):
    package(f"4: {split(1)}", TITAN_V, tmp_path / "mine")
    write(
        tmp_path / "mine/device_mappings.hjson",
        f'{{\n"NVIDIA GTX Titan X": {TITAN_V.upper()}, \n}}',
    )
    assert (
        tile(device=Device("GeForce GTX TITAN X"), preferences=Preferences(tmp_path / "mine")) == 1
    )


@pytest.mark.parametrize("key", ["4", "35", '"35x60"'])
def test_an_exact_shape_in_a_parent_beats_a_near_one(package, key):
    package(f'"36x60": {split(1)}')
    package(f"{key}: {split(2)}", GPU)
    assert tile() == 2


def test_the_nearest_shape_is_adapted_and_a_far_one_is_not_used(package):
    entries = f'2: {split(1)}\n"40x64": [["split_iname", ["idof", 40]]]\n5: {split(3)}'
    package(entries, folder=user_recipes())
    choice = chosen()
    assert choice.steps == [["split_iname", ["idof", 35]]] and "nearest shape" in choice.reason
    assert tile(size=7) == "default"
    assert tile(precision="FP32") == "default"


def test_a_near_shape_that_does_not_fit_is_dropped_quietly(package):
    package(f"5: {split(512)}", folder=user_recipes())
    problem = make_problem(load_kernel("face_mass"), 4)
    choice = chosen(attempt=lambda steps: generate(problem, steps, ROCKET).check_fits(ROCKET))
    assert choice.source == "default" and "work-group of 512" in choice.rejected[0]


def rivals(**problem):
    """Recipes that the model ranks first and last."""
    ranked = listing_of(make_problem(load_kernel("face_mass"), 4, **problem), ROCKET).ranked
    assert ranked[0].prediction > 2 * ranked[-1].prediction
    return ranked[0].steps, ranked[-1].steps


def test_a_shipped_recipe_for_a_near_shape_must_outrank_the_default(package):
    good, poor = rivals()
    path = package(f"5: {json.dumps(good)}")
    assert chosen().source == f"{path}:4"
    package(f"5: {json.dumps(poor)}")
    assert chosen().source == "default" and "cost model ranks the default" in chosen().rejected[0]

    assert chosen(size=5).source == f"{path}:4"
    assert chosen(preferences=Preferences(recipe_set=MODEL)).source == f"{path}:4"
    own = package(f"5: {json.dumps(poor)}", folder=user_recipes())
    assert chosen().source == f"{own}:4"


@pytest.mark.parametrize(
    ("condition", "case"),
    [('factor: "element"', {"factor": "element"}), ("fields: 3", {"fields": 3})],
)
def test_a_recipe_timed_with_other_factors_or_fields_only_stands_in(package, condition, case):
    timed = "measured: {seconds: 1}, "
    general = (timed + 'elements: 1000, factor: ["none", "element", "node"]', 1)
    package("4: " + alternatives(general))
    assert (tile(factor="node"), tile(**case)) == (1, "default")
    package("4: " + alternatives(general), folder=user_recipes())
    assert tile(**case) == 1
    special = (timed + f"elements: 99999, {condition}", 2)
    package("4: " + alternatives(general, special), folder=user_recipes())
    assert tile(**case) == 2


@pytest.mark.parametrize(
    ("condition", "meets", "fails"),
    [
        ('layout: "F"', {"layout": "F"}, {"layout": "C"}),
        ('factor: "node"', {"factor": "node"}, {"factor": "element"}),
        ('factor: ["element", "node"]', {"factor": "element"}, {}),
        ("fields: 3", {"fields": 3}, {}),
        ("sparse: true", {}, {"sparse": False}),
    ],
)
def test_conditions(package, condition, meets, fails):
    package("4: " + alternatives((condition, 1), ("", 2)))
    assert (tile(**meets), tile(**fails)) == (1, 2)
    assert f"it is for {condition.split(':')[0]}" in chosen(**fails).rejected[0]


def test_the_nearest_element_count_by_ratio(package):
    package("4: " + alternatives(("elements: 1000000", 1), ("elements: 100", 2), ("", 3)))
    assert [tile(elements=n) for n in (1, 9_000, 11_000, 10**8)] == [2, 2, 1, 1]


def test_null_stands_for_the_default(package):
    path = package("4: [{steps: null}]")
    package(f"4: {split(2)}", GPU)
    assert tile() == "default" and chosen().source == f"{path}:4"


def test_an_alternative_beyond_the_limits_gives_way_with_one_warning(package):
    staged = '[["stage", [128, 64]]]'
    package(f"4: [{{steps: {split(512)}}}, {{steps: {staged}}}, {{steps: {split(64)}}}]")
    problem = make_problem(load_kernel("face_mass"), 4)
    with pytest.warns(RecipeWarning, match="work-group of 512.*bytes of local memory") as caught:
        assert tile(attempt=lambda steps: generate(problem, steps, ROCKET).check_fits(ROCKET)) == 64
    assert len(caught) == 1


def test_tensor_cores_are_chosen_only_where_they_exist(package):
    package(
        f'2: [{{steps: [["stage", [1, 96]], ["use_tensor_cores"]]}}, {{steps: {split(2)}}}]', GPU
    )
    a100 = replace(H100, name="A100", capability=(8, 0))
    assert [tile(device=device, size=2) for device in (H100, a100, ROCKET)] == [96, 96, 2]
    reason = "tensor cores, which take NVIDIA's driver and compute capability 8.0"
    assert reason in str(chosen(size=2))


@pytest.mark.parametrize("fault", [WrongResult, NotApplicable])
def test_what_the_caller_names_runs_or_raises(package, fault):
    path = package(f"4: {split(1)}")

    def attempt(steps):
        if steps[0].get("inner_length") == 1:
            raise fault("no good")

    with pytest.warns(RecipeWarning, match="no good. Using default"):
        assert tile(attempt=attempt) == "default"
    with pytest.raises(fault, match=f"{path}:4: entry FP64 4: no good"):
        chosen(device=Device("Other"), preferences=Preferences(recipe_set="nine"), attempt=attempt)
    with pytest.raises(RecipeError, match=r"no recipe set .* available: .*Nine"):
        chosen(preferences=Preferences(recipe_set=TITAN_V))


def test_other_versions_are_used_and_noted(package):
    package("4: " + alternatives(('measured: {loopy: "2020.1", driver: "2.0"}', 1)))
    (note,) = chosen().notes
    assert tile() == 1 and "measured with loopy 2020.1" in note


def test_the_order_of_search(package, tmp_path, monkeypatch):
    for number, folder in enumerate((tmp_path / "package", user_recipes()), 1):
        package(f"4: {split(number)}", folder=folder)
        assert tile() == number
    package(f"4: {split(3)}", folder=tmp_path / "environment")
    monkeypatch.setenv("FACEMASS_RECIPES", str(tmp_path / "environment"))
    assert tile() == 3
    package(f"4: {split(4)}", folder=tmp_path / "given")
    assert tile(preferences=Preferences(tmp_path / "given")) == 4
    by_name = write(tmp_path / "experiment.hjson", recipe_text(f"4: {split(5)}", MODEL))
    assert tile(preferences=Preferences(by_name)) == 5


def test_an_empty_devices_file_is_reported(package):
    write(user_recipes() / "devices.hjson", "# later\n")
    with pytest.warns(RecipeWarning, match="devices.hjson: the file declares no recipe set"):
        assert tile() == "default"


def test_a_given_file_for_another_device_is_explained(package, tmp_path):
    path = package(f"4: {split(1)}", TITAN_V, tmp_path / "given")
    (reason,) = chosen(preferences=Preferences(path)).rejected
    assert reason.startswith(f"{path}: the set {TITAN_V} is not this device's")


def test_a_broken_file_stops_only_the_caller_who_asked_for_it(package):
    package(f"4: {split(1)}")
    package("4: []\n4: []", folder=user_recipes())
    with pytest.warns(RecipeWarning, match="duplicate key.*ignored"):
        assert tile() == 1
    with pytest.raises(RecipeError, match="duplicate key"):
        chosen(preferences=Preferences(user_recipes()))


@pytest.mark.parametrize("kernel", shipped_kernels())
def test_the_default_fits_a_small_device(package, kernel):
    small = Device("Small", max_group_size=64, max_group_shape=(64, 64, 1), local_memory=8192)
    problem = make_problem(load_kernel(kernel), 5, factor="node")
    with warnings.catch_warnings(action="error"):
        choice, _ = choose(
            problem,
            small,
            99,
            Preferences(),
            lambda s: generate(problem, s, small).check_fits(small),
        )
    assert choice.source == "default"


@pytest.mark.parametrize(
    ("capability", "local_kib", "multiplier", "named", "is_used"),
    [
        ((8, 0), 48, ["use_tensor_cores"], None, False),
        ((8, 0), 48, ["use_tensor_cores"], GPU, True),
        ((8, 0), 48, ["bake_matrix"], None, True),
        ((7, 0), 48, ["bake_matrix", {"fold": True}], None, True),
        (None, 64, ["bake_matrix", {"fold": True}], None, False),
    ],
)
def test_a_family_recipe_keeps_no_card_from_its_tensor_cores_or_from_folding(
    package, monkeypatch, capability, local_kib, multiplier, named, is_used
):
    default = parse_steps([["stage", [16, 64]], multiplier])
    monkeypatch.setattr(choice_module, "default_recipes", lambda *_: [default])
    monkeypatch.setattr(choice_module, "outranks_default", lambda *_: False)
    package(f"4: {split(1)}", GPU)
    card = Device("Other", "Other", capability=capability, local_memory=1024 * local_kib)
    assert tile(device=card, preferences=Preferences(recipe_set=named)) == (is_used or "default")


@pytest.mark.parametrize("always", [False, True])
def test_a_default_that_spills_gives_way(monkeypatch, always):
    """To one whose smaller groups have more registers, and never to the plain recipe."""
    plain = [["split_iname", ["iel", 32], {"outer_tag": "g.0"}]]
    defaults = [*([["stage", [8, threads]]] for threads in (768, 768, 384, 256)), plain]
    monkeypatch.setattr(choice_module, "default_recipes", lambda *_: map(parse_steps, defaults))

    def spills(steps):
        return {768: 900, 384: 400 if always else 50, 256: 500}[steps[0].get("threads")]

    problem = make_problem(load_kernel("mass"), 2)
    choice, _ = choose(problem, H100, 1000, Preferences(computed=True), lambda steps: steps, spills)
    assert choice.steps == defaults[2]
    assert ["too many registers" in reason for reason in choice.rejected] == [True] * (1 + always)

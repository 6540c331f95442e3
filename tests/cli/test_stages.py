"""The commands on whole stages, and on other shapes than tetrahedra."""

import pytest
from helpers import ROOT, SIMPLE, recipe_text, write

from facemass.cli.main import main
from facemass.recipe.writer import inline

WAVE = ROOT / "examples/wave_stage.hjson"
SMALL = ["--order", 1, "--precision", "FP64", "--elements", 501]


def test_bench_on_a_shuffled_mesh(command):
    flags = ["--kernel", WAVE, "--element", "tetrahedron,hexahedron", "--shuffle", *SMALL]
    results = command("bench", *flags)["results"]
    assert [(r["element"], r["shape"], r["shuffled"], r["error"] < 1e-13) for r in results] == [
        ("tetrahedron", "4x4", True, True),
        ("hexahedron", "8x8", True, True),
    ]


def test_a_tuned_stage_serves_its_copy_and_its_shape_only(command, tmp_path, capsys):
    folder, copy = tmp_path / "tuned", write(tmp_path / "copy.hjson", WAVE.read_text())
    cubes = ["--element", "hexahedron", *SMALL]
    (tuned,) = command(
        "tune", "--kernel", WAVE, *cubes, "--shuffle", "--budget", 3, "--output", folder
    )["results"]

    (shown,) = command("show", "--kernel", copy, *cubes, "--recipes", folder)["results"]
    assert shown["source"].startswith(tuned["recipe"])
    assert "note: 1 launch, since" in capsys.readouterr().out
    dense = ["--shape", "8x8", "--kernel", copy, "--recipes", folder]
    (shown,) = command("show", *dense)["results"]
    assert shown["source"] == "default" and "for the element hexahedron" in shown["rejected"][0]

    assert not command("validate", folder)["results"]
    assert "name its kernel file with --kernel" in capsys.readouterr().out
    results = command("validate", folder, "--kernel", copy, "--layout", "C", "--strict")["results"]
    assert {(r["kernel"], r["element"], r["order"]) for r in results} == {("copy", "hexahedron", 1)}


def test_validate_and_devices_select_by_element(command, tmp_path, queue):
    entries = "\n".join(f'"{key}": {inline(SIMPLE)}' for key in ("1", "quadrilateral 1"))
    path = write(tmp_path / "mine/mass.hjson", recipe_text(entries))
    (result,) = command("validate", path, "--element", "quadrilateral")["results"]
    assert (result["element"], result["source"]) == ("quadrilateral", f"{path}:5")

    write(tmp_path / "mine/devices.hjson", f'"{queue.device.name}": {result["recipe_set"]}')
    flags = ["--kernel", "mass", "--element", "quadrilateral", "--recipes", path.parent]
    (entry,) = command("devices", *flags, "--device", 0)["results"]
    assert (entry["element"], entry["order"]) == ("quadrilateral", 1)


@pytest.mark.parametrize("flags", ["--element cube", "--element hexahedron --dim 2"])
def test_a_wrong_element_is_bad_usage(flags, capsys):
    with pytest.raises(SystemExit) as exit_:
        raise SystemExit(main(["show", *flags.split()]))
    assert exit_.value.code == 2 and "hexahedron" in capsys.readouterr().err

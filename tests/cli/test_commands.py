import json
import time

import pytest
import saboteurs
from helpers import SIMPLE, TITAN_V, finish, needs_mpi, needs_oclgrind, recipe_text, start, write

from facemass import validation
from facemass.cli.main import main
from facemass.errors import WrongResult
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.reader import read_recipes
from facemass.recipe.writer import inline
from facemass.schedule.step import parse_steps
from facemass.workers import Worker, Workers

SMALL = ["--precision", "FP64", "--elements", "2001"]
TUNE = ["-m", "facemass", "tune", "--kernel", "elwise_linear", *SMALL]
MPI = ["mpiexec", "-n", "2"]


@pytest.fixture
def mpi_as_root(monkeypatch):
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")


def saved_shapes(folder):
    (path,) = folder.glob("elwise_linear/*.hjson")
    return sorted(str(entry.key) for entry in read_recipes(path).entries)


def test_bench(command, tmp_path, queue, capsys):
    report = command(
        "bench", "--order", "1-2", *SMALL, "--peers", "numpy", "--plot", tmp_path / "plot.svg"
    )
    assert report["device"]["name"] == queue.device.name.strip()
    assert [(r["order"], r["shape"]) for r in report["results"]] == [(1, "4x12"), (2, "10x24")]
    result = report["results"][0]
    assert result["gb_per_s"] * result["seconds"] == pytest.approx(8e-9 * (16 * 2001 + 48))
    assert (
        result["error"] < 1e-14 and result["roofline_fraction"] > 0 and result["peers"]["numpy"] > 0
    )
    assert "vs numpy" in capsys.readouterr().out and "numpy" in (tmp_path / "plot.svg").read_text()


def test_bench_takes_the_gathers(command):
    report = command(
        "bench", "--kernel", "resample_by_picking,resample_by_mat", "--order", "2", *SMALL
    )
    assert [result["error"] < 1e-14 for result in report["results"]] == [True, True]


def test_show(command, capsys):
    (result,) = command("show", "--order", "2", "--recipe-set", TITAN_V, "--code")["results"]
    assert result["steps"][0][:2] == ["split_iname", ["iel", 128]] and "titan-v" in result["source"]
    output = capsys.readouterr().out
    assert "__kernel void" in output
    assert ("slabs were dropped" in output) == ("pthread" in output or "cpu-" in output)


def test_devices(command, queue, tmp_path):
    write(tmp_path / "mine/devices.hjson", f'"{queue.device.name}": {TITAN_V}')
    report = command("devices", "--recipes", tmp_path / "mine", "--device", "0")
    assert report["device"]["recipe_sets"][0] == TITAN_V
    assert len([entry for entry in report["results"] if entry["recipe_set"] == TITAN_V]) == 12


@pytest.mark.parametrize(
    "arguments",
    ["", "bench --order 7-2", "bench --shape 3", "bench --elements 0", "bench --kernel nothing",
     "show --device nothing", "show --recipes nowhere", "show --recipe-set nothing",
     "validate nowhere", "bench --json no/where.json", "tune --budget -1"],
)  # fmt: skip
def test_bad_usage_exits_with_2(arguments, capsys):
    with pytest.raises(SystemExit) as exit_:
        raise SystemExit(main(arguments.split()))
    assert exit_.value.code == 2 and "error" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["bench", "show", "tune"])
def test_a_huge_shape_is_refused_before_it_is_drawn(name, capsys):
    assert main([name, "--shape", "99999x99999"]) == 2
    assert "the shape 99999x99999 is too large" in capsys.readouterr().err


def test_validate_goes_on_after_a_failure(command, tmp_path):
    entries = '1: [["split_iname", ["e", 8]]]\n2: [["nonsense"]]\n'
    entries += f"3: {inline(SIMPLE)}\n4: [{{steps: null}}]"
    write(tmp_path / "mine/mass.hjson", recipe_text(entries))
    write(tmp_path / "mine/lift.hjson", "{ broken")
    results = command("validate", tmp_path / "mine", status=1)["results"]
    assert [(r["order"], r["status"]) for r in results] == [
        (None, "failed"), (1, "failed"), (2, "failed"), (3, "ok"), (4, "ok"),
    ]  # fmt: skip
    assert "mass.hjson:4: entry FP64 1: step 1, split_iname: no iname 'e'" in results[1]["message"]


def test_validate_warns_and_strict_fails(command, tmp_path):
    path = write(
        tmp_path / "mass_transform.hjson",
        recipe_text(f"1: {inline(SIMPLE)[:-1]}\n2: {inline(SIMPLE)}"),
    )
    report = command("validate", path)
    assert len(report["results"]) == 2 and ":5: the list opened on line 4" in report["warnings"][0]
    command("validate", path, "--strict", status=1)


def test_validate_outlives_a_build_that_takes_too_long(command, tmp_path, empty_cache):
    path = write(tmp_path / "mass.hjson", recipe_text(f"1: {inline(SIMPLE)}"))
    (result,) = command("validate", path, "--timeout", "0.01", status=1)["results"]
    assert "did not finish" in result["message"]


@needs_oclgrind
def test_validate_under_oclgrind(command, tmp_path):
    stage = ["stage", [16, 64], {"groups_per_unit": 1, "double_buffer": True}]
    path = write(
        tmp_path / "mass.hjson", recipe_text(f"1: {inline([stage, ['use_tensor_cores']])}")
    )
    (result,) = command("validate", path, "--races")["results"]
    assert "emulated" in result["message"]


@needs_oclgrind
def test_oclgrind_finds_a_missing_barrier():
    problem = make_problem(load_kernel("mass"), 1)
    steps = parse_steps([["stage", [8, 32]]])
    with Workers(1, validation._oclgrind_environment()) as workers:
        job = workers.submit(Worker.call, 300, saboteurs.check_without_barriers, problem, steps)
        with pytest.raises(WrongResult, match=r"Oclgrind reports: .*data race"):
            job.result()


def test_tune_saves_what_show_and_validate_then_use(command, tmp_path):
    case, folder = ["--kernel", "elwise_linear", "--shape", "21x28", *SMALL], tmp_path / "tuned"
    (result,) = command(
        "tune", *case, "--budget", 6, "--output", folder, "--plot", tmp_path / "p.png"
    )["results"]
    assert result["seconds"] <= result["seconds_before"] and (tmp_path / "p.png").exists()
    (shown,) = command("show", *case, "--recipes", folder)["results"]
    assert shown["source"].startswith(str(folder))
    assert {r["status"] for r in command("validate", folder, "--strict")["results"]} == {"ok"}


def test_a_killed_tuner_resumes(tmp_path, empty_cache):
    arguments = [
        *TUNE,
        "--shape",
        "5x6",
        "--output",
        tmp_path / "tuned",
        "--json",
        tmp_path / "out",
    ]

    def finished():
        return [
            line
            for path in empty_cache.glob("trials/*")
            for line in path.read_text().splitlines()
            if line
        ]

    process = start(*arguments, "--budget", 600)
    while len(finished()) < 2 and process.poll() is None:
        time.sleep(0.1)
    process.kill()
    process.communicate()
    before = [json.loads(line)["steps"] for line in finished()]

    assert f"resumed from {len(before)} finished trials" in finish(start(*arguments, "--budget", 2))
    steps = [
        trial["steps"]
        for trial in json.loads((tmp_path / "out").read_text())["results"][0]["trials"]
    ]
    assert steps[: len(before)] == before and all(steps.count(old) == 1 for old in before)


def test_two_tuners_write_one_folder(tmp_path):
    shapes = ["5x6", "7x8"]
    for process in [
        start(*TUNE, "--shape", s, "--budget", 1, "--output", tmp_path) for s in shapes
    ]:
        finish(process)
    assert saved_shapes(tmp_path) == shapes


@needs_mpi
def test_two_ranks_share_the_tuning(tmp_path, mpi_as_root):
    finish(
        start(*TUNE, "--shape", "5x6,7x8,9x9", "--budget", 1, "--output", tmp_path, launcher=MPI)
    )
    assert saved_shapes(tmp_path) == ["5x6", "7x8", "9x9"]


@needs_mpi
def test_two_ranks_bench_on_one_cold_cache(tmp_path, empty_cache, mpi_as_root):
    finish(
        start(
            "-m",
            "facemass",
            "bench",
            "--order",
            2,
            *SMALL,
            "--json",
            tmp_path / "out",
            launcher=MPI,
        )
    )
    report = json.loads((tmp_path / "out").read_text())
    assert [device["rank"] for device in report["devices"]] == [0, 1]
    assert [(r["rank"], r["error"] < 1e-14) for r in report["results"]] == [(0, True), (1, True)]

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, finish, start

from facemass.schedule.registry import STEPS


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the sdist, which must therefore be complete too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("facemass", "kernels", "recipes"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    finish(start("-m", "build", "--no-isolation", folder))
    (path,) = (folder / "dist").glob("*.whl")
    return zipfile.ZipFile(path)


def test_the_wheel_has_all_code_and_data_under_one_name(wheel):
    code = {
        str(path.relative_to(ROOT))
        for path in [*ROOT.glob("facemass/**/*.py"), *ROOT.glob("facemass/export/templates/*")]
    }
    data = {
        f"facemass/_data/{path.relative_to(ROOT)}"
        for folder in ("kernels", "recipes")
        for path in (ROOT / folder).rglob("*.hjson")
    }
    contents = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert contents == code | data | {"facemass/py.typed", "facemass/search/weights.json"}


def test_the_wheel_runs_outside_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path)
    command = [sys.executable, "-m", "facemass", "show", "--order", "2", "--recipe-set", "titan v"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert f"{tmp_path}/facemass/_data/recipes/face_mass/titan-v.hjson" in output


def test_without_a_device_the_message_says_what_to_install():
    hide = "import pyopencl, sys, facemass.cli.main as m; pyopencl.get_platforms = list; "
    command = [sys.executable, "-c", hide + "sys.exit(m.main(['bench']))"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 2 and "facemass[cpu]" in done.stderr


def test_the_reference_has_every_step_and_parameter():
    rows = dict(re.findall(r"^\| `(\w+)` (.*)", (ROOT / "docs/steps.md").read_text(), re.MULTILINE))
    for name, signature in STEPS.items():
        assert all(f"`{parameter}`" in rows[name] for parameter in signature.parameters), name

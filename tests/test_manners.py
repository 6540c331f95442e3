"""facemass leaves the user's process, terminal and files as it found them."""

import gc
import threading
import warnings
from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor

import loopy
import numpy as np
import pytest
from helpers import SIMPLE, TITAN_V, assert_close, recipe_text, write

import facemass
from facemass.cli.main import main
from facemass.cli.output import print_table
from facemass.garbage import rare_collections
from facemass.kernel.quiet import quiet_loopy
from facemass.recipe.entry import SizeKey
from facemass.recipe.reader import read_recipes
from facemass.recipe.writer import save_alternatives


def test_first_calls_from_threads_leave_no_setting_changed(queue, empty_cache):
    def first_call(rows):
        op = facemass.operator("elwise_linear", queue, matrix=np.ones((rows, 3)))
        assert_close(op(np.ones((5, 3))), np.full((5, rows), 3.0))

    def settings():
        return list(warnings.filters), loopy.CACHING_ENABLED, set(vars(loopy.check))

    first_call(5)  # Libraries add filters as they are imported.
    before = settings()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(first_call, (1, 2, 3, 4)))
    assert settings() == before


def test_other_threads_warn_and_print_while_loopy_runs(capsys):
    def speak(text):
        warnings.warn(text, stacklevel=1)
        print(text)

    with warnings.catch_warnings(record=True, action="always") as caught, quiet_loopy():
        warnings.warn("loopy's", stacklevel=1)
        thread = threading.Thread(target=speak, args=["the user's"])
        thread.start()
        thread.join()
    assert [str(warning.message) for warning in caught] == ["the user's"]
    assert capsys.readouterr().out == "the user's\n"


@pytest.mark.parametrize(
    "steps",
    [
        [*SIMPLE, ["add_prefetch", ["vec", "j"], {"temporary_address_space": "local"}]],
        [*SIMPLE, ["tag_inames", ["idof:l.0"]]],
        [*SIMPLE, ["tag_inames", ["j:g.1"]]],
    ],
)
def test_a_refused_recipe_prints_nothing(queue, empty_cache, capsys, steps):
    with pytest.raises(facemass.RecipeError) as refusal:
        facemass.operator("elwise_linear", queue, order=1, steps=steps)(np.ones((5, 4)))
    assert capsys.readouterr() == ("", "") and len(str(refusal.value)) < 500


@pytest.mark.parametrize("command", ["validate", "show --order 1 --recipes", "devices --recipes"])
def test_text_stays_text(queue, tmp_path, capsys, command):
    name = ":100: [bold]\x1b[2J\x07\u202e"
    folder = tmp_path / name
    write(folder / "face_mass.hjson", recipe_text(f"1: {SIMPLE}"))
    models = f'models: ["{queue.device.name}"]'
    write(folder / "devices.hjson", f"{TITAN_V}: {{description: '''{name}''', {models}}}")
    assert main([*command.split(), str(folder)]) == 0
    output = "".join(capsys.readouterr())
    assert r":100: [bold]\x1b[2J\x07\u202e" in output and "\x1b" not in output


def test_text_in_a_table_stays_text(capsys):
    print_table([{"recipe": "a.hjson:100:\x1b[2J"}])
    assert r"a.hjson:100:\x1b[2J" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["", "\n# later\n", "{}", recipe_text("")])
def test_an_empty_recipe_file_is_reported(queue, tmp_path, text):
    path = write(tmp_path / "face_mass.hjson", text)
    with pytest.warns(facemass.RecipeWarning, match="face_mass.hjson: the file has no recipe"):
        facemass.operator("face_mass", queue, order=1, recipes=path)(np.ones((4, 2, 3)))


def test_saving_keeps_the_link_the_mode_and_the_encoding_and_leaves_nothing(tmp_path):
    target, link = tmp_path / "shared/mine.hjson", tmp_path / "recipes/face_mass.hjson"
    write(target, "").write_bytes(BOM_UTF8 + recipe_text("2: []").replace("\n", "\r\n").encode())
    target.chmod(0o640)
    link.parent.mkdir()
    link.symlink_to(target)
    save_alternatives(link, TITAN_V, "FP64", SizeKey(rows=35), [{"steps": SIMPLE, "measured": {}}])

    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert len(read_recipes(target).entries) == 2
    saved = target.read_bytes()
    assert saved.startswith(BOM_UTF8) and saved.count(b"\n") == saved.count(b"\r\n")
    assert set(tmp_path.glob("*/*")) == {target, link}


def test_a_build_leaves_the_garbage_collector_as_it_was():
    usual, first, second = gc.get_threshold(), rare_collections(), rare_collections()
    for step in (first.__enter__, second.__enter__):  # as two threads may
        step()
    assert gc.get_threshold() > usual
    for ending in (first, second):
        ending.__exit__(None, None, None)
    assert gc.get_threshold() == usual

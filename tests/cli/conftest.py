import json

import pytest

from facemass.cli.main import main


@pytest.fixture
def command(tmp_path):
    """Runs in this process, and returns the JSON."""

    def run(*arguments, status=0):
        assert main([*map(str, arguments), "--json", str(tmp_path / "out.json")]) == status
        return json.loads((tmp_path / "out.json").read_text())

    return run

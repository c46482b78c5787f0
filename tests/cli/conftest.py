import sys

import pytest

from driveops.cli import main


@pytest.fixture
def driveops_command(monkeypatch, capsys, tmp_path):
    """Runs the command in an empty folder, and gives its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["driveops", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return run

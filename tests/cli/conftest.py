import io
import sys
from typing import NamedTuple

import pytest

from longwatch.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def longwatch(monkeypatch, capsys, tmp_path):
    """Run the command's entry point in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["longwatch", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run

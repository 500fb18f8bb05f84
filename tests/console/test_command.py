import socket
import subprocess
import sys


def run(*arguments, before=""):
    code = f"import sys; {before}from longwatch.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "console", *arguments], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    return done.stderr


def test_what_stops_it_starting_is_one_line(store, tmp_path):
    assert "There is no store" in run("--store", tmp_path / "typo.db")
    assert "needs the console extra" in run(before="sys.modules['fastapi'] = None; ")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "it is in use" in run("--port", str(taken.getsockname()[1]))

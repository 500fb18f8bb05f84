"""The benchmarks' short forms, with real workers and servers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from longwatch.testing.servers import PostgresServer, TemporalServer

pytestmark = pytest.mark.skipif(not PostgresServer.program(), reason="needs PostgreSQL's server programs")


def benchmark(name, *options):
    script = Path(__file__).parents[2] / "benchmarks" / name
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not TemporalServer.program(), reason="needs the temporal command")
def test_promises_hold_through_a_kill_a_pause_and_both_servers_crashing(tmp_path):
    result = json.loads(benchmark("cluster.py", "--short", "--most-seconds", "300", "--logs", tmp_path / "logs"))
    assert result["problems"] == []
    assert sum(result["sessions"].values()) == 48
    assert len(result["turns_hit"]) == 4
    assert result["orders_asked_for_again"] and result["staff"]["approved"] and result["staff"]["denied"]


def test_concurrent_sessions_are_all_answered_on_both_stores():
    lines = benchmark("concurrency.py", "--sessions", "40", "--reply-seconds", "0.1").splitlines()
    assert [json.loads(line)["outcomes"] for line in lines] == [{"answered": 40}] * 2

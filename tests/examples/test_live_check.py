"""The check that users run against the real API, run here against the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from longwatch.testing import Simulator, call

SCRIPT = Path(__file__).resolve().parents[2] / "examples/live_check.py"


def obliging(request):
    if request.tool_results:
        seen = str(request.tool_results[0]["content"])
        recalled = request.messages[-2]["content"][-1].get("name") == "recall"
        return re.search(r"seal of day 1 is \w+" if recalled else r"\w+ was on watch", seen)[0]
    asked = request.last_user_text.rpartition("</longwatch:")[2]
    if day := re.search(r"log of day (\d+)", asked):
        return call("read_log", day=int(day[1]))
    return call("recall", query="seal of day 1") if "Use recall" in asked else "Welcome."


def check(sim, folder, *arguments, key="dummy"):
    env = os.environ | {"ANTHROPIC_BASE_URL": sim.url, "ANTHROPIC_API_KEY": key, "HOME": str(folder)}
    env.pop("XDG_CONFIG_HOME", None)  # with HOME, where the SDK would find a profile
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("arguments", [[], ["--model", "claude-sonnet-5-6", "--max-usd", "0.25"]])
def test_every_check_passes(tmp_path, arguments):
    with Simulator(obliging, thinking=True) as sim:
        ran = check(sim, tmp_path, *arguments)
    print(ran.stdout)
    assert ran.returncode == 0 and not sim.rejected, ran.stderr
    assert re.findall(r"^ok: ([a-z ]+) ", ran.stdout, re.M) == [
        "tool call",
        "streaming",
        "cache read",
        "fold",
        "recall",
    ]
    assert f"Spent ${sim.cost_usd:.4f}" in ran.stdout


def test_a_model_that_does_nothing_and_a_server_without_a_cache_fail_it(tmp_path):
    with Simulator(lambda request: "No.", models={"claude-haiku-5-5": {"cache_minimum": 10**6}}) as sim:
        ran = check(sim, tmp_path)
    assert ran.returncode == 1
    assert re.findall(r"^FAILED: ([a-z ]+) ", ran.stdout, re.M) == ["tool call", "cache read", "fold", "recall"]


def test_the_budget_stops_it_before_it_is_passed(tmp_path):
    with Simulator(obliging) as sim:
        ran = check(sim, tmp_path, "--max-usd", "0.002")
    assert ran.returncode == 1 and "dollar_budget" in ran.stderr
    assert 0 < sim.cost_usd <= 0.002


def test_without_a_key_it_says_so_and_sends_nothing(tmp_path):
    with Simulator() as sim:
        ran = check(sim, tmp_path, key="")
    assert ran.returncode == 1 and "ANTHROPIC_API_KEY" in ran.stderr and not sim.attempts

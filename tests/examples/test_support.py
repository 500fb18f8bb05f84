import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from longwatch.testing import Simulator, call, crash_test

ROOT = Path(__file__).resolve().parents[2]
OUTCOMES = {
    "furious customer": ("answered", 1, "shop did: refund"),
    "same refund in a new chat": ("answered", 0, "refund repeat"),
    "refund over the limit": ("answered", 1, "refund held"),
    "price match": ("handed_off", 0, "policy_gap. P1"),
    "request for a person": ("handed_off", 0, "explicit_request"),
    "customers named alike": ("answered", 0, "Several customers match"),
    "someone else's order": ("answered", 0, "get_order denied"),
    "forbidden request": ("answered", 0, "R3"),
    "bulk cancel": ("waiting", 0, "number of order_ids"),
    "receipt with a secret": ("answered", 0, "[redacted:gateway_token]"),
    "closing an account": ("waiting", 0, "close_account held"),
}


def example(folder, *arguments, **options):
    command = [sys.executable, ROOT / "examples/support", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("data", ["own", "retail"])
def test_each_scenario_ends_as_it_should(data, request, tmp_path):
    ran = example(tmp_path, *([] if data == "own" else ["--data", request.getfixturevalue("shared_data") / data]))
    assert ran.returncode == 0, ran.stderr
    opening, *sections = ran.stdout.strip().split("\n\n")
    assert "scripted" in opening
    found = dict(section.split("\n", 1) for section in sections)
    assert list(found) == list(OUTCOMES)
    for name, (status, actions, sign) in OUTCOMES.items():
        assert found[name].endswith(f"outcome: {status}, actions taken: {actions}") and sign in found[name], found[name]
    assert "we can match" not in ran.stdout
    assert sorted(re.findall(r"notified staff: (\w+)", ran.stderr)) == ["approval"] * 3 + ["handoff"] * 2
    assert not list(tmp_path.iterdir())


def test_a_folder_without_data_is_one_line(tmp_path):
    ran = example(tmp_path, "--data", tmp_path)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1) and "users.json" in ran.stderr


def test_live_chats_on_the_users_own_client(tmp_path):
    with Simulator([call("find_customer", email="ines.okafor11@example.com"), "Hello, Ines."]) as sim:
        env = os.environ | {"ANTHROPIC_BASE_URL": sim.url, "ANTHROPIC_API_KEY": "dummy"}
        ran = example(tmp_path, "--live", "--model", "claude-haiku-5-5", input="Hi\n", env=env)
    assert (ran.returncode, ran.stdout) == (0, "Hello, Ines.\n"), ran.stderr
    assert "#F7001" in sim.requests[-1].text and sim.requests[-1].model == "claude-haiku-5-5"


def test_an_approved_refund_is_paid_once_wherever_the_process_dies(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from examples.support.agent import build
    from examples.support.scenarios import scenarios
    from examples.support.shop import DEFAULT_DATA, Shop, read_actions

    def refunds(folder):
        return [(action["order_id"], action["amount"]) for action in read_actions(folder)]

    [case] = [case for case in scenarios(Shop(DEFAULT_DATA, tmp_path)) if case.name == "refund over the limit"]
    report = crash_test(build, case.steps, model=case.model, effects=refunds)
    print(report)
    assert report.ok and not report.waiting, report
    assert report.effects == [("#F7002", 740.0)]

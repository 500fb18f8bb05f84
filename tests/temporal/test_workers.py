"""`longwatch worker`, in real processes."""

import asyncio
import socket
import subprocess
import sys

import pytest
from temporal.kit import logs, until

import longwatch as lw
from longwatch.temporal import Fleet


async def test_a_killed_workers_turn_goes_on_elsewhere_and_pays_once(site, sim):
    (site.folder / "A").touch()
    doomed, session = site.start_worker(), (await site.fleet()).session("s")
    for text in ("Refund A", "second", "third"):
        await session.post(text, text)
    await until(lambda: site.lines("payments"))
    doomed.kill()
    site.start_worker()
    async with asyncio.timeout(30):
        outcome = await session.outcome("Refund A")
    assert (outcome.status, outcome.text) == ("answered", "Done.")
    assert [(await session.outcome(text)).text for text in ("second", "third")] == ["Re: second", "Re: third"]
    assert (site.lines("payments"), len(sim.requests)) == (["A"], 4)


async def test_sigterm_lets_turns_finish_takes_no_new_one_and_hands_on_the_slow(site):
    for order in ("quick", "slow"):
        (site.folder / order).touch()
    worker, fleet = site.start_worker("--drain-seconds", "3", "--on-outcome", "shop:deliver"), await site.fleet()
    for order in ("quick", "slow"):
        await fleet.session(order).post(f"Refund {order}", "1")
    await until(lambda: len(site.lines("payments")) == 2)
    worker.terminate()
    await logs(worker, "Draining")
    (site.folder / "quick").unlink()
    assert (await fleet.session("quick").outcome("1")).text == "Done."
    await fleet.session("late").post("Hi", "1")
    site.start_worker()
    assert await asyncio.to_thread(worker.wait, 30) == 0
    assert b"Traceback" not in worker.stderr.read()
    assert site.lines("delivered") == ["quick"]
    outcomes = [await fleet.session(name).outcome("1") for name in ("slow", "late")]
    assert [(outcome.status, outcome.text) for outcome in outcomes] == [("answered", "Done."), ("answered", "Re: Hi")]
    assert sorted(site.lines("payments")) == ["quick", "slow"]


async def test_a_message_posted_while_temporal_is_away_is_answered(site, temporal_server, caplog):
    session = (await site.fleet()).session("s")
    temporal_server.stop(crash=True)
    try:
        await session.post("Hi", "1")
    finally:
        temporal_server.start()
    assert "Temporal is away" in caplog.text
    async with site.working(site.agent()):
        assert (await session.outcome("1")).text == "Re: Hi"


async def test_a_worker_that_cannot_start_says_why(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        workers = {
            f"Temporal cannot be reached at {address}": site.start_worker("--temporal", address),
            "Namespace nowhere is not found.\n": site.start_worker("--namespace", "nowhere"),
        }
        with pytest.raises(lw.ConfigError, match=f"cannot be reached at {address}"):
            await Fleet.connect(address)
        for words, worker in workers.items():
            said = worker.communicate(timeout=60)[1].decode()
            assert (worker.returncode, words in said, "Traceback" in said) == (1, True, False), said


async def test_temporals_own_settings_are_used(site, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "support")
    assert (await site.fleet()).client.namespace == "support"
    monkeypatch.setenv("TEMPORAL_API_KEY", "dummy-key")
    with pytest.raises(lw.ConfigError, match="cannot be reached") as refused:  # over TLS, which this server lacks
        await site.fleet()
    assert "dummy-key" not in str(refused.value)
    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(site.folder / "absent.pem"))
    with pytest.raises(lw.ConfigError, match=r"absent\.pem"):
        await site.fleet()


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['temporalio'] = None; from longwatch.cli import main; main()"
    command = [sys.executable, "-c", code, "worker", "shop:agent", "--temporal", "unused"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "needs the temporal extra: " in done.stderr and "'temporalio>=" in done.stderr

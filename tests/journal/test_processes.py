import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longwatch.testing import Reply, Simulator

WORKER = str(Path(__file__).with_name("worker.py"))
make = runpy.run_path(WORKER)["make"]


def start(*arguments):
    return subprocess.Popen([sys.executable, WORKER, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.split()


def look_then_pay(request):
    step = len(request.messages) // 2
    if step == 2:
        return "Done."
    return Reply(
        [{"type": "tool_use", "id": f"toolu_{step}", "name": ("look", "pay")[step], "input": {"order": "A-17"}}]
    )


def test_a_kill_at_every_write_loses_nothing_and_repeats_no_effect(tmp_path):
    def timeless(request):  # facts carry the minute at which they were pinned
        return re.sub(rb"\d{4}-\d\d-\d\dT\d\d:\d\dZ", b"", request.raw)

    with Simulator(look_then_pay) as sim:
        [points] = map(int, finish(start("crash", sim.url, tmp_path)))
        unbroken = [timeless(request) for request in sim.requests[:3]]
        assert points >= 15
        unknown = 0
        for point in range(points):
            folder, before = tmp_path / str(point), len(sim.requests)
            agent = make(sim.url, folder)
            outcome = agent.session("s").resume()
            if point == 0:  # killed before the input was stored
                assert outcome.error.reason == "nothing_to_resume"
                continue
            assert outcome.text == "Done."
            paid = (folder / "paid").read_text().split() if (folder / "paid").exists() else []
            told = any("outcome_unknown" in request.text for request in sim.requests[before:])
            unknown += told
            assert paid == ["A-17"] or (told and not paid)
            assert told or all(timeless(request) in unbroken for request in sim.requests[before:])
            events = agent.store.check()
            assert agent.session("s").resume() == outcome and agent.store.check() == events
    assert unknown == 3 and not sim.rejected  # before the tool, inside it, and inside the write of its result


def test_processes_and_threads_on_one_session_each_get_their_own_answer(tmp_path):
    batches = [[f"{sender}{n}" for n in range(8)] for sender in "abc"]
    with Simulator(lambda request: request.last_user_text) as sim:
        processes = [start("send", sim.url, tmp_path, *batch) for batch in batches[:2]]
        first = processes[0].stdout.buffer.peek(1)  # start the threads once the processes are at work
        session = make(sim.url, tmp_path).session("s")
        with ThreadPoolExecutor(4) as pool:
            answers = [outcome.text for outcome in pool.map(session.send, batches[2])]
        outputs = [process.stdout.read().split() for process in processes]
        assert first and [process.wait() for process in processes] == [0, 0]
        assert [*outputs, answers] == batches
    said = [message["content"][0]["text"] for message in sim.requests[-1].messages[::2]]
    assert sorted(said) == [message for batch in batches for message in batch] and not sim.rejected


def test_a_forked_worker_keeps_its_writes_when_the_parent_closes(tmp_path):
    with Simulator(["Hi."]) as sim:
        finish(start("fork", sim.url, tmp_path))
        session = make(sim.url, tmp_path).session("s")
    assert [fact.name for fact in session.facts] == ["first", "second"]

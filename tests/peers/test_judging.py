"""The comparison means something only if its judges tell a good run from a bad one. No peer is installed here."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from longwatch.audit import Recording


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    names = ("peers.bills", "peers.costs", "peers.faults", "peers.launch", "peers.contenders.job", "step_cost")
    return SimpleNamespace(**{name.rpartition(".")[2]: importlib.import_module(name) for name in names})


def result_of(peers, *endings, capped=False):
    """Each ending is an answer, an error, and the CPU seconds and calls so far."""
    return peers.job.Result([peers.job.Ending(answer, error, 2, *totals) for answer, error, *totals in endings], capped)


def recording(result):
    def exchange(id, content, **more):
        return [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": id, "name": "read", "input": {"at": "notes.txt"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": content, **more}]},
        ]

    messages = [{"role": "user", "content": "Read notes.txt."}, *exchange("toolu_1", result)]
    messages += [*exchange("toolu_2", "Gone.", is_error=True), {"role": "assistant", "content": "Done."}]
    return Recording.parse({"id": "small", "messages": messages})


def test_the_plain_loop_really_run_pays_the_bill_that_others_are_compared_with(peers):
    report = peers.bills.play(peers.launch.PLAIN, recording("A line of the file.\n" * 1000))
    assert (report.error, report.steps, report.in_view) == (None, 3, 1)
    assert report.bill == pytest.approx(1)


def test_a_replay_that_overflows_is_shown_as_unfinished(peers):
    report = peers.bills.play(peers.launch.PLAIN, recording("A line of the file.\n" * 200_000))
    table = peers.bills.table([peers.bills.row_of(peers.launch.PLAIN, [report])])
    assert "1, unfinished" in table
    assert "stopped after 1 of 3 steps" in table
    assert "prompt is too long" in table


@pytest.mark.parametrize(
    ("error", "stop"), [("the time cap", "the time cap"), ("BadRequestError: prompt is too long", "a full window")]
)
def test_a_stopped_run_is_averaged_over_its_own_steps_and_gets_no_ratio(peers, error, stop):
    done = peers.step_cost.DONE
    untimed = [(done, None, 1, 0), (done, None, 2, 4)]
    ours = peers.costs.run_of("Longwatch", 1000, result_of(peers, *untimed, (done, None, 4, 1003)), 0)
    theirs = peers.costs.run_of("Peer", 1000, result_of(peers, *untimed, (None, error, 12, 204)), 0)
    table = peers.costs.table([vars(ours), vars(theirs)])
    assert "| Longwatch | 2.00 | 1.000 |" in table
    assert "| Peer | 50.00 |  |" in table
    assert f"at step 200, by {stop}" in table


def test_an_answer_after_too_few_steps_is_an_error(peers):
    done = peers.step_cost.DONE
    with pytest.raises(RuntimeError, match="after 7 steps, not 10"):
        peers.costs.run_of("Peer", 10, result_of(peers, (done, None, 1, 0), (done, None, 2, 4), (done, None, 3, 10)), 0)


def test_verdicts_follow_what_happened(peers):
    faults = peers.faults
    whole, part, failed = (faults.ANSWER, None, 0, 0), (faults.ANSWER[:20], None, 0, 0), (None, "Oops: no", 0, 0)
    assert faults.judge_payments(1, result_of(peers, whole)) == "pays once, then answers"
    assert faults.judge_payments(2, result_of(peers, failed)) == "pays twice, then raises `Oops`"
    assert faults.judge_stream(result_of(peers, whole)) == "asks again, and answers in full"
    assert faults.judge_stream(result_of(peers, part)) == "gives part of the answer as a success"
    assert faults.judge_turns(result_of(peers, whole, whole)) == "answers, and the next turn too"
    assert faults.judge_turns(result_of(peers, failed, whole)) == "the turn fails, but the next works"
    assert faults.judge_turns(result_of(peers, failed, failed)) == "the turn fails, and so does the next"
    assert faults.judge_wait(result_of(peers, failed)) == "gives up after 2 s"
    assert faults.judge_wait(result_of(peers, failed, capped=True)) == "still blocked after 2 s"

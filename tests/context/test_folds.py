import itertools
import re

import pytest

import longwatch as lw
from longwatch.testing import Fault, call, say

HAIKU = "claude-haiku-4-5-20251001"


def thinking_in(request):
    return sum(block["type"] == "thinking" for message in request.messages for block in message["content"])


def after_folds(rig):
    return [now for before, now in itertools.pairwise(rig.sim.requests) if before.kind == "summary" != now.kind]


@pytest.mark.parametrize(("model", "method"), [("claude-sonnet-5-6", "compaction"), (HAIKU, "summary")])
def test_priced_folds_keep_the_floor_and_leave_a_receipt(rig, model, method):
    session = rig.open(model)
    rig.work(70, "Audit the ledger.", chars=8_000)
    fold = session.folds()[0]
    summary = next(request for request in rig.sim.requests if request.kind == "summary")
    assert (fold.reason, fold.method, fold.left[0]) == ("priced", method, 1)
    assert fold.tokens_after < fold.tokens_before
    assert fold.cost_usd == pytest.approx(summary.cost_usd)
    assert fold.spend.cache_read > fold.spend.prompt_tokens * 0.9
    assert all(word.encode() in summary.raw for word in ("Task:", "State:", "Discoveries:", "Next steps:", "Preserve:"))
    assert session.cost_usd == pytest.approx(rig.sim.cost_usd)
    for request in after_folds(rig):
        assert request.raw.count(b'"tool_result"') >= 10 and request.tokens >= 20_000
        assert "Audit the ledger." in request.text and "page_0_id" in request.text
    assert session.cache_misses() == []


def test_folding_costs_less_than_keeping_everything(rig):
    rig.open("claude-sonnet-4-6", fold="when_full")
    rig.work(100, chars=8_000)
    whole = rig.session.cost_usd
    assert rig.session.folds() == []
    rig.open("claude-sonnet-4-6", name="other", agent={"system": "Share no cache with the first."})
    rig.work(100, chars=8_000)
    assert rig.session.cost_usd < whole * 0.75


def test_a_system_prompt_above_the_ceiling_does_not_fold_on_every_step(rig):
    rig.open(ceiling_tokens=10_000, agent={"system": "Policy. " * 8_000})
    rig.work(70)
    assert 1 <= len(rig.session.folds()) <= 7


def test_a_system_prompt_above_the_window_stops_clearly(rig):
    outcome = rig.open(window=10_000, agent={"system": "Policy. " * 8_000}).send("Hello")
    assert "system prompt" in outcome.error.message
    assert rig.sim.attempts == []


@pytest.mark.parametrize("summary", ["auto", "own"])
@pytest.mark.parametrize("bad", [Fault.overloaded(), say(""), say("A summary that was cut o", "max_tokens")])
def test_bad_summaries_never_replace_history_and_never_stop_the_session(rig, summary, bad):
    session = rig.open(window=20_000, summary=summary, sim={"summarize": lambda _: bad})
    rig.work(200 if summary == "own" and bad == say("") else 30, "Audit the ledger.")
    assert {(fold.reason, fold.method) for fold in session.folds()} == {("full", "carry_over")}
    assert "Audit the ledger." in rig.last.text and "was cut o" not in rig.last.text


def test_summaries_do_not_grow_by_embedding_the_last(rig):
    rig.open(window=20_000, sim={"summarize": lambda request: request.text[:12_000]})
    rig.work(60)
    assert 3 <= len(rig.session.folds()) <= 15


def test_the_task_rules_and_actions_outlast_five_folds(rig):
    @lw.tool
    def notify(to: str) -> str:
        return "sent"

    session = rig.open(window=24_000, tools=[rig.read, notify], sim={"summarize": lambda _: "Nothing much happened."})
    rig.play(message="Hi!")
    rig.play(message="Audit the ledger.")
    rig.play(call("notify", to="Ada"), message="Never refund order A-17.")
    for n in range(16):
        rig.work(4, f"Remark {n}. " + "More detail. " * 30)
    assert len(session.folds()) >= 5
    for words in ("Audit the ledger.", "Never refund order A-17.", 'notify {"to":"Ada"} -> sent'):
        assert words in rig.last.text


def test_chatter_goes_first_then_p3_and_recent_p2_last(rig):
    rig.open(window=60_000, words_tokens=200, sim={"summarize": lambda _: "Nothing much happened."})
    rig.play(message="Audit the ledger.")
    for priority, text in [(2, "old wish "), (2, "new wish "), (3, "aside "), (4, "banter ")]:
        rig.work(0, text * 25, priority)
    rig.work(50)
    assert "new wish" in rig.last.text
    assert not any(text in rig.last.text for text in ("old wish", "aside", "banter"))


def test_p1_messages_never_leave_even_when_long(rig):
    rig.open(ceiling_tokens=40_000, sim={"summarize": lambda _: "Nothing much happened."})
    rig.play(message="Audit the ledger.")
    for n in range(3):
        rig.work(0, f"Contract {n}: " + "clause " * 2_200, priority=1)
    rig.work(90)
    assert len(rig.session.folds()) >= 2
    assert all(f"Contract {n}:" in rig.last.text for n in range(3))


def test_server_compaction_keeps_thinking_and_our_summary_strips_it(rig):
    rig.open(ceiling_tokens=35_000, sim={"thinking": True})
    rig.work(40)
    assert thinking_in(after_folds(rig)[-1]) >= 10
    rig.open(ceiling_tokens=35_000, summary="own")
    rig.work(20)
    assert thinking_in(after_folds(rig)[-1]) == 1
    assert b"drop_block" in after_folds(rig)[-1].raw


def test_thinking_is_kept_again_once_the_unbound_turn_has_left(rig):
    rig.open(ceiling_tokens=35_000, summary="own", sim={"thinking": True})
    rig.work(40)
    assert b"drop_block" in rig.last.raw
    rig.open(ceiling_tokens=35_000)
    rig.work(60)
    assert thinking_in(after_folds(rig)[-1]) >= 10
    assert b"drop_block" not in rig.last.raw


def test_a_deploy_is_a_fold_and_its_cache_miss_is_named(rig):
    rig.open(sim={"thinking": True}, agent={"system": "Today is Monday."})
    rig.work(3)
    session = rig.open(agent={"system": "Today is Tuesday."})
    assert thinking_in(rig.play()) == 0
    assert [fold.reason for fold in session.folds()] == ["deploy"]
    [miss] = session.cache_misses()
    assert miss.cause == "system_changed" and "character 9" in miss.detail and miss.usd > 0


@pytest.mark.parametrize("thinking", [False, True])
def test_facts_survive_threshold_compaction_and_a_fallback_without_it(rig, thinking):
    rig.open(compact_at_tokens=50_000, sim={"thinking": thinking}, agent={"fallback": [HAIKU]}).pin(case="C-17")
    rig.work(50, chars=8_000)
    assert {fold.reason for fold in rig.session.folds()} == {"threshold"}
    rig.sim.outage("claude-sonnet-5-6")
    assert rig.play().model == HAIKU
    assert all('case="C-17"' in request.text for request in rig.turns)


def test_a_session_can_move_between_the_two_kinds_of_compaction(rig):
    for context in ({"ceiling_tokens": 35_000}, {"compact_at_tokens": 50_000}, {"ceiling_tokens": 35_000}):
        rig.open(sim={"thinking": True}, **context).pin(case="C-17")
        rig.work(25, chars=8_000)
    assert {"ceiling", "threshold"} <= {fold.reason for fold in rig.session.folds()}
    assert all('case="C-17"' in request.text for request in rig.turns)


def test_facts_survive_server_clearing(rig):
    clear = {"at_tokens": 5_000, "keep": 1, "at_least_tokens": 2_000}
    rig.open(clear_tool_results=clear, clear_thinking=1, sim={"thinking": True}).pin(case="C-17")
    rig.work(20)
    assert "page_0_id" not in rig.last.text and 'case="C-17"' in rig.last.text
    assert "page_0_id" in rig.play(call("recall", query="page_0_id")).tool_results[0]["content"]


def test_a_cold_cache_brings_the_fold_forward(rig):
    rig.open()
    rig.work(32, chars=8_000)
    assert rig.session.folds() == []
    rig.sim.clock.advance(4_000)
    rig.play()
    assert [fold.reason for fold in rig.session.folds()] == ["cold_cache"]


def test_our_summary_is_accepted_for_steps_whose_thinking_was_stripped(rig):
    thinking = {"type": "enabled", "budget_tokens": 2_000}
    rig.open(HAIKU, ceiling_tokens=35_000, sim={"thinking": True}, agent={"thinking": thinking})
    rig.work(30, chars=8_000)
    assert [fold.method for fold in rig.session.folds()] == ["summary"] * 4


def test_the_index_lists_header_names_and_nothing_that_the_servers_summary_has(rig):
    rig.open(ceiling_tokens=30_000, sim={"summarize": lambda _: say("The work so far is all about page_1_id.")})
    rig.play(call("read", page=999, unit="Retry-After plain-words "))
    rig.work(40)
    fold = rig.session.folds()[0]
    listed = re.search(r"<longwatch:identifiers-seen>(.*)</longwatch:identifiers-seen>", str(fold.carry))[1]
    words = set(listed.replace("\\n", " ").split())
    assert fold.method == "compaction"
    assert {"Retry-After", "page_0_id"} <= words and not {"page_1_id", "plain-words"} & words

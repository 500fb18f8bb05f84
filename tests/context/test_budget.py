import base64
import io
import re

import pytest
from pypdf import PdfWriter

import longwatch as lw
from longwatch.testing import Fault, Reply, call, calls

HAIKU = "claude-haiku-4-5-20251001"


def pdf(pages):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(("count", "counted"), [("when_needed", 0), ("always", 4)])
def test_counts_only_when_the_fit_is_unproven(rig, count, counted):
    rig.open(count=count)
    rig.work(3)
    assert len(rig.sim.counts) == counted


@pytest.mark.parametrize("unit", ["订单已经发货", base64.b64encode(bytes(range(90))).decode()])
def test_dense_text_fits_and_leaves_the_output_reserve(rig, unit):
    rig.open(window=40_000, sim={"bytes_per_token": 1.5})
    rig.work(12, unit=unit, chars=6_000)
    assert rig.sim.counts
    assert all(request.tokens + request.body["max_tokens"] <= 40_000 for request in rig.turns)


@pytest.mark.parametrize("unit", ["lorem ", "订单已经发货"])
def test_fifty_parallel_results_are_all_seen(rig, unit):
    rig.open(HAIKU)
    last = rig.play(calls(*[("read", {"page": n, "chars": 50_000, "unit": unit}) for n in range(50)]))
    assert [result["content"].split()[0] for result in last.tool_results] == [f"page_{n}_id" for n in range(50)]


def test_an_overflow_that_was_not_foreseen_is_recovered_from(rig):
    rig.open(sim={"models": {"claude-sonnet-5-6": {"window": 20_000}}}).pin(case="C-17")
    rig.refusals_allowed = 1
    rig.work(40)
    assert 'case="C-17"' in rig.last.text
    assert "too long" not in rig.last.text


def test_a_failing_count_does_not_stop_the_session(rig):
    rig.open(window=20_000)
    rig.sim.inject(*[Fault.overloaded()] * 100, endpoint="count_tokens")
    rig.work(30)
    assert rig.session.folds()


def test_a_message_too_large_fails_clearly_and_does_not_poison_the_session(rig):
    outcome = rig.open(window=20_000).send("word " * 40_000)
    assert outcome.error.reason == "context_overflow"
    assert "current message" in outcome.error.message
    assert "Shorter." in rig.play(message="Shorter.").text


def test_a_long_session_is_refitted_to_a_smaller_fallback(rig):
    rig.open(fold="when_full", result_chars=150_000, step_chars=150_000, agent={"fallback": [HAIKU]}).pin(case="C-17")
    rig.work(10, "Audit the ledger.", chars=140_000)
    assert rig.last.tokens > 400_000
    rig.sim.outage("claude-sonnet-5-6")
    last = rig.play()
    assert last.model == HAIKU
    assert 'case="C-17"' in last.text and "Audit the ledger." in last.text


def test_screenshots_pile_up_and_can_be_recalled(rig):
    @lw.tool(read_only=True)
    def shot() -> list:
        return [rig.picture()]

    rig.open(HAIKU, tools=[shot], fold="when_full")
    last = rig.play(*[calls(*[("shot", {})] * 30)] * 5)
    assert all(result["content"][0]["type"] == "image" for result in last.tool_results)
    ref = re.search(r'image not shown; recall ref \\?"([\d.]+)', last.text)[1]
    assert rig.play(call("recall", ref=ref)).tool_results[0]["content"] == [rig.picture()]


def test_an_agent_without_tools_can_recall_a_dropped_image(rig):
    rig.open(HAIKU, tools=[])
    for _ in range(3):
        rig.play(message=["Look.", *[rig.picture()] * 40])
    assert "image not shown" in rig.last.text
    assert [tool["name"] for tool in rig.last.body["tools"]] == ["recall"]


def test_too_many_images_in_one_message_fail_clearly(rig):
    outcome = rig.open(HAIKU).send([rig.picture()] * 101)
    assert "101 images" in outcome.error.message
    rig.play()


def test_pages_that_a_server_tool_fetched_leave_by_a_fold(rig):
    rig.open("claude-local", sim={"models": {"claude-local": {"max_media": 100}}}, fold="when_full")
    for n in range(3):
        page = {"type": "web_fetch_result", "url": "https://example.com/a.pdf", "content": lw.pdf(pdf(40))}
        use = {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_fetch", "input": {}}
        result = {"type": "web_fetch_tool_result", "tool_use_id": use["id"], "content": page}
        rig.play(Reply([use, result, {"type": "text", "text": "Done."}]))
    rig.play()
    assert [fold.reason for fold in rig.session.folds()] == ["media"]


def test_the_document_preset_shows_a_long_source_whole(rig):
    rig.open(**vars(lw.Context.for_documents()))
    assert "not shown" not in rig.play(call("read", page=1, chars=120_000)).text
    rig.open(**vars(lw.Context.for_chat()))
    assert "not shown" in rig.play(call("read", page=1, chars=120_000)).text

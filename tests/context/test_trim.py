import re

from support import result_of

import longwatch as lw
from longwatch.testing import call, calls


def test_keep_reaches_into_lists_and_the_rest_can_be_recalled(rig):
    @lw.tool(read_only=True, keep=["id", "items.sku"])
    def order() -> dict:
        return {"id": 1, "depot": "Leeds-9", "items": [{"sku": "A", "kg": 2}, {"sku": "B", "kg": 3}]}

    rig.open(tools=[order])
    assert result_of(rig.play(call("order"))) == {"id": 1, "items": [{"sku": "A"}, {"sku": "B"}]}
    assert "Leeds-9" in result_of(rig.play(call("recall", query="depot")))


def test_two_megabytes_on_one_line_can_be_searched_and_paged_after_folds(rig):
    whole = "ab " * 350_000 + "the needle is here " + "cd " * 350_000

    @lw.tool(read_only=True)
    def dump() -> str:
        return whole

    rig.open(window=40_000, tools=[dump, rig.read])
    shown = result_of(rig.play(call("dump")))
    ref, offset = re.search(r'characters not shown; recall ref "(\d+)" offset (\d+)', shown).groups()
    assert "needle" not in shown
    rig.work(40)
    assert rig.session.folds()
    assert "the needle is here" in result_of(rig.play(call("recall", query="needle")))
    page = result_of(rig.play(call("recall", ref=ref, offset=int(offset))))
    end = int(re.search(r"offset (\d+)</", page)[1])
    assert page.startswith(whole[int(offset) : end] + "\n<longwatch:cut")


def test_a_step_shares_its_cap_but_each_result_keeps_8000_characters(rig):
    rig.open(result_chars=30_000, step_chars=40_000)
    for count, chars in ((1, 30_000), (4, 10_000), (20, 8_000)):
        last = rig.play(calls(*[("read", {"page": 1, "chars": 90_000})] * count))
        assert all(chars <= len(result["content"]) < chars + 200 for result in last.tool_results)


def test_a_write_that_carries_the_cut_marker_is_refused(rig):
    written = []

    @lw.tool
    def write(text: str) -> None:
        written.append(text)

    rig.open(tools=[write, rig.read])
    shown = result_of(rig.play(call("read", page=1, chars=500_000)))
    assert rig.play(call("write", text=shown)).tool_results[0]["is_error"]
    assert written == []


def test_results_fit_beside_a_system_prompt_that_takes_most_of_the_window(rig):
    rig.open(window=20_000, agent={"system": "Policy. " * 5_500})
    assert result_of(rig.play(call("read", page=7, chars=90_000))).startswith("page_7_id")

import pytest

import longwatch as lw
from longwatch.testing import Reply

SYSTEM = {"system": "Policy. " * 1_000}


def test_a_restart_with_reordered_tools_reads_the_whole_cache(rig):
    @lw.tool
    def other() -> None: ...

    rig.open(tools=[rig.read, other])
    rig.work(3)
    before = rig.last.tokens
    rig.open(tools=[other, rig.read])
    assert rig.play().usage["cache_read_input_tokens"] == before


def test_sessions_share_the_prefix(rig):
    rig.open(agent=SYSTEM)
    rig.play()
    rig.open(agent=SYSTEM, name="other")
    assert rig.play(message="Something else.").usage["cache_read_input_tokens"] > 2_000


def test_the_callers_markers_count_towards_four_and_lookback_still_reaches(rig):
    system = [{"type": "text", "text": f"Rule {n}. " * 200, "cache_control": {"type": "ephemeral"}} for n in range(5)]
    rig.open(agent={"system": system})
    rig.work(2)
    before = rig.last.tokens
    last = rig.play(message=[f"Line {n}." for n in range(30)])
    assert last.raw.count(b'"cache_control"') <= 4
    assert last.usage["cache_read_input_tokens"] == before


def test_a_reply_of_many_blocks_does_not_lose_the_cache(rig):
    rig.open(agent=SYSTEM)
    rig.work(2)
    rig.sim.add(Reply([{"type": "text", "text": f"Part {n}."} for n in range(30)]))
    rig.session.send("List them.")
    before = rig.last.tokens
    assert rig.play().usage["cache_read_input_tokens"] == before


@pytest.mark.parametrize("options", [{"cache": "off", "agent": SYSTEM}, {"model": "claude-haiku-4-5-20251001"}])
def test_no_marker_when_off_or_below_the_minimum(rig, options):
    rig.open(**options)
    assert b"cache_control" not in rig.play().raw


def test_a_pause_that_outlasts_the_hour_ends_its_premium(rig):
    rig.open(agent=SYSTEM)
    for seconds in (400, 400, 400, 400, 4_000, 0):
        rig.play()
        rig.sim.clock.advance(seconds)
    assert [b'"1h"' in request.raw for request in rig.turns[-2:]] == [True, False]


def test_repeated_pauses_move_to_the_hour_and_each_expiry_is_priced(rig):
    session = rig.open(agent=SYSTEM)
    for _ in range(6):
        rig.play()
        rig.sim.clock.advance(400)
    assert [b'"1h"' in request.raw for request in rig.turns] == [False, False, False, True, True, True]
    assert [miss.cause for miss in session.cache_misses()] == ["expired"] * 3
    assert session.cache_misses()[0].usd == pytest.approx(rig.turns[0].tokens * (2.5 - 0.1) / 1e6)
    assert session.cost_usd == pytest.approx(rig.sim.cost_usd)

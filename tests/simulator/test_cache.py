import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulator.kit import BOUND, HOUR, MARK, OLD, PLAIN, TOOL, ask, assistant, filler, image, result, use, user

from longwatch.testing import FakeClock, Simulator, count_tokens

OPENING = user(filler(2000))


def bill(client, messages, **options):
    """Tokens read, written and uncached."""
    usage = ask(client, messages, **{"model": PLAIN, "cache_control": MARK, **options}).usage
    return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens


def test_a_growing_conversation_reads_what_it_wrote(sim, client, stream):
    assert bill(client, [OPENING], stream=stream) == (0, 2000, 0)
    assert bill(client, [OPENING, assistant(filler(50)), user(filler(50))], stream=stream) == (2000, 100, 0)
    assert sim.cost_usd == pytest.approx((2100 * 3.75 + 2000 * 0.3 + sim.billed["output"] * 15) / 1e6)


def test_nothing_is_cached_without_a_marker_or_below_the_minimum(client):
    for _ in range(2):
        assert bill(client, [OPENING], cache_control=None) == (0, 0, 2000)
        assert bill(client, [OPENING], model=OLD) == (0, 0, 2000)


def test_entries_are_written_only_at_breakpoints(client):
    bill(client, [user(filler(2000), filler(100, "b"))])
    assert bill(client, [user(filler(2000), filler(100, "c"))]) == (0, 2100, 0)


def test_hits_renew_an_entry(sim, client):
    reads = []
    for pause in (0, 299, 299, 301):
        sim.clock.advance(pause)
        reads.append(bill(client, [OPENING])[0])
    assert reads == [0, 2000, 2000, 0]


@pytest.mark.parametrize(("marker", "read"), [({"cache_control": MARK}, 2000), ({}, 0)])
def test_an_inner_entry_lives_on_only_under_a_breakpoint(sim, client, marker, read):
    bill(client, [user(filler(2000, cache_control=MARK), "First")])
    sim.clock.advance(200)
    bill(client, [user(filler(2000, **marker), "First")])
    sim.clock.advance(200)
    assert bill(client, [user(filler(2000, cache_control=MARK), "Second")])[0] == read


def test_writes_are_split_by_lifetime(sim, client):
    messages = [user(filler(2000, cache_control=HOUR), filler(100, cache_control=MARK), filler(10))]
    written = ask(client, messages).usage.cache_creation
    assert (written.ephemeral_1h_input_tokens, written.ephemeral_5m_input_tokens) == (2000, 100)
    assert (sim.billed["cache_write_1h"], sim.billed["cache_write_5m"], sim.billed["input"]) == (2000, 100, 10)
    sim.clock.advance(3000)
    assert bill(client, messages, model=BOUND, cache_control=None) == (2000, 100, 10)


def test_a_cache_that_never_expires():
    with Simulator(["a", "b"], clock=FakeClock(), cache_expires=False) as sim:
        bill(sim.client(), [OPENING])
        sim.clock.advance(1e6)
        assert bill(sim.client(), [OPENING])[0] == 2000


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_lookback(client, added, read):
    bill(client, [OPENING])
    assert bill(client, [OPENING, user(*["x"] * added)])[0] == read


def test_a_run_of_calls_or_results_is_one_position(client):
    bill(client, [OPENING])
    ids = [f"c{n}" for n in range(30)]
    assert bill(client, [OPENING, assistant(*map(use, ids)), user(*map(result, ids))])[0] == 2000


BIG_TOOL = {**TOOL, "description": "d" * 7000, "cache_control": MARK}
TOOLS = count_tokens(BIG_TOOL)


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"max_tokens": 50}, TOOLS + 3000),
        ({"model": "claude-sonnet-5"}, 0),
        ({"tools": [{**TOOL, "name": "other"}, BIG_TOOL]}, 0),
        ({"tools": [dict(reversed(BIG_TOOL.items()))]}, 0),
        ({"system": [filler(1000, "t", cache_control=MARK)]}, TOOLS),
        ({"speed": "fast"}, TOOLS),
        ({"tools": [BIG_TOOL, {"type": "web_search_20250305", "name": "web_search"}]}, TOOLS),
        ({"tool_choice": {"type": "none"}}, TOOLS + 1000),
        ({"thinking": {"type": "adaptive"}}, TOOLS + 1000),
        ({"output_config": {"effort": "low"}}, TOOLS + 1000),
        ({"messages": [OPENING, user(image(10, 10))]}, TOOLS + 1000),
    ],
)
def test_what_a_change_invalidates(client, change, read):
    request = {"tools": [BIG_TOOL], "system": [filler(1000, "s", cache_control=MARK)], "messages": [OPENING]}
    bill(client, **request)
    assert bill(client, **{**request, **change})[0] == read


def test_simultaneous_cold_requests_all_miss(sim, client):
    together = threading.Barrier(2, timeout=30)
    sim.script = lambda request: str(together.wait())
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: bill(client, [OPENING]), range(2))) == [(0, 2000, 0)] * 2


def test_warming_uses_no_turn(sim, client):
    sim.script = ["only"]
    assert bill(client, [OPENING], max_tokens=0) == (0, 2000, 0)
    assert bill(client, [OPENING]) == (2000, 0, 0)


def test_a_long_prompt_costs_five_times_as_much_on_haiku(sim, client):
    for tokens in (100_000, 100_002):
        ask(client, [user(filler(tokens))], model="claude-haiku-5-5")
    assert sim.requests[1].cost_usd == pytest.approx(5 * sim.requests[0].cost_usd, rel=1e-3)


def test_diagnostics_name_the_section_that_changed(client):
    first = ask(client, [OPENING], diagnostics={"previous_message_id": None})
    since = {"diagnostics": {"previous_message_id": first.id}}
    assert ask(client, [OPENING, user("More")], **since).diagnostics is None
    reason = ask(client, [OPENING], system="New", **since).diagnostics.cache_miss_reason
    assert (reason.type, reason.cache_missed_input_tokens) == ("system_changed", 2000)
    assert ask(client, [user("Other")], **since).diagnostics.cache_miss_reason.type == "messages_changed"

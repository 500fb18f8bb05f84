import pytest

import longwatch as lw
from longwatch.audit import Miss, Recording, read_recordings, replay
from longwatch.audit.pauses import draw_pauses
from longwatch.audit.report import percent
from longwatch.testing import FakeClock, Reply, Simulator

FILLER = "Nothing of note on this line. "
# Folds early, and carries nothing over but the summary.
FORGETFUL = lw.Context(
    ceiling_tokens=4000, keep_steps=1, keep_tokens=0, index_tokens=0, actions_tokens=0, words_tokens=0
)


def session(*exchanges, id="s", closing="Done."):
    """Each exchange is the arguments of a call, and its result."""
    messages = [{"role": "user", "content": "Look around."}]
    for number, (arguments, result) in enumerate(exchanges):
        call = {"type": "tool_use", "id": f"t{number}", "name": "look", "input": arguments}
        messages.append({"role": "assistant", "content": [call]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"t{number}", "content": result}]}
        )
    if closing:
        messages.append({"role": "assistant", "content": closing})
    tools = [{"name": "look", "description": "Look.", "input_schema": {"type": "object"}}]
    return {"id": id, "system": "Be brief.", "tools": tools, "messages": messages}


def replay_one(recording, **options):
    [report] = replay([recording], jobs=1, **options).sessions
    assert report.error is None
    return report


def real_plain_loop_usd(recording, model, thinking, pause_seconds=0):
    """The input cost of the SDK with the whole history on each call, as the simulator bills it."""
    script = [Reply(step.reply) for step in recording.steps]
    with Simulator(script, thinking=thinking, clock=FakeClock()) as simulator, simulator.client() as client:
        messages = []
        for step, pause in zip(recording.steps, draw_pauses(recording, pause_seconds), strict=True):
            simulator.clock.advance(pause)
            messages.append({"role": "user", "content": step.prompt})
            reply = client.messages.create(
                model=model,
                max_tokens=16_000,
                tools=recording.tools,
                messages=messages,
                cache_control={"type": "ephemeral"},
                **({"system": recording.system} if recording.system else {}),
            )
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
    output_price = {"claude-sonnet-4-6": 15, "claude-sonnet-5-6": 10}[model]
    return simulator.cost_usd - simulator.billed["output"] * output_price / 1e6


@pytest.mark.parametrize(("model", "thinking"), [("claude-sonnet-4-6", False), ("claude-sonnet-5-6", True)])
def test_the_plain_bill_is_that_of_a_real_sdk_loop(model, thinking):
    # It starts below the cache minimum and grows past it.
    recording = Recording.parse(session(*[({"n": n}, "é" + FILLER * 9 * n) for n in range(12)]))
    report = replay_one(recording, model=model, thinking=thinking)
    assert report.plain_usd == pytest.approx(real_plain_loop_usd(recording, model, thinking), rel=1e-9)


@pytest.mark.parametrize("name", ["support", "coding", "research"])
def test_the_plain_bill_is_that_of_a_real_sdk_loop_on_a_real_session(shared_data, name):
    recording = min(
        read_recordings(shared_data / "sessions" / f"{name}.jsonl.gz"), key=lambda r: abs(len(r.steps) - 20)
    )
    assert replay_one(recording).plain_usd == pytest.approx(real_plain_loop_usd(recording, "claude-sonnet-4-6", False))


@pytest.mark.parametrize(
    ("word", "needed"),
    [
        *((word, 1) for word in ("abc123", "user_id", "src/lib", "me@host", "main.rs", "getUser", "2024-03-03")),
        *((word, 0) for word in ("ab123", "ordinary", "Capital", "well-known", "stopped.")),
    ],
)
def test_which_words_are_needed_values(word, needed):
    report = replay_one(session(({}, f"It says {word} here."), ({"query": f"find\n{word}"}, "ok")))
    assert (report.needed, report.missed) == (needed, 0)


def test_new_values_and_argument_names_are_not_needed():
    assert replay_one(session(({}, "file_path"), ({"file_path": "brand_new.py"}, "brand_new.py"))).needed == 0


def test_a_value_out_of_view_is_missed_and_billed_a_look_up():
    # The stand-in summary names only the 150 commonest identifiers, which leaves out the rare one.
    common = " ".join(f"common_{n}" for n in range(160))
    exchanges = [({}, f"rare_value_1 {common} {common}"), *[({}, FILLER * 200)] * 6]
    recording = session(*exchanges, ({"a": "rare_value_1", "b": "common_3"}, "ok"))

    report = replay_one(recording, context=FORGETFUL)

    assert (report.needed, report.missed, report.in_view, report.lookups) == (2, 1, 0.5, 1)
    assert report.misses == [Miss(step=8, value="rare_value_1")]
    cached_tokens = (report.lookups_usd * 1e6 - 80 * 15 - 1500 * 3) / 0.3
    assert 0 < cached_tokens <= report.peak_tokens
    assert report.folds > 0
    assert report.summaries_usd > report.folds * 1500 * 15 / 1e6
    assert report.bill == (report.steps_usd + report.summaries_usd + report.lookups_usd) / report.plain_usd
    assert replay_one(recording).missed == 0


def test_only_recorded_steps_are_billed_however_the_session_ends():
    on_result = session(({}, "a"), ({}, FILLER * 300), closing=None)
    on_call = {**on_result, "messages": on_result["messages"][:-1]}
    on_answer = session(({}, "a"))
    on_question = {**on_answer, "messages": [*on_answer["messages"], {"role": "user", "content": "Thanks!"}]}
    reports = [replay_one(recording) for recording in (on_result, on_call, on_answer, on_question)]
    assert len({(report.steps, report.cost_usd, report.plain_usd) for report in reports}) == 1
    assert reports[0].steps == 2


def test_errors_interjections_and_invalid_arguments_reach_the_model():
    recording = session(({"n": "not a number"}, "no such file_1"), ({"a": "file_1 ticket_77"}, "ok"))
    recording["tools"][0]["input_schema"]["properties"] = {"n": {"type": "integer"}}
    results = recording["messages"][2]["content"]
    results[0]["is_error"] = True
    results.append({"type": "text", "text": "Try ticket_77 instead."})
    report = replay_one(recording)
    assert (report.steps, report.needed, report.missed) == (3, 2, 0)


def test_a_recorded_tool_may_share_its_name_with_one_of_ours():
    recording = session(({}, "found note_1"), ({"a": "note_1"}, "ok"))
    recording["tools"][0]["name"] = "recall"
    for message in recording["messages"][1:-1:2]:
        message["content"][0]["name"] = "recall"
    report = replay_one(recording)
    assert (report.needed, report.missed) == (1, 0)


def test_a_rejected_request_fails_its_session_alone():
    bad = session(({}, "ok"), id="bad")
    bad["messages"][1]["content"][0]["id"] = bad["messages"][2]["content"][0]["tool_use_id"] = "not an id!"
    report = replay([bad, session(({}, "ok"))], jobs=1)
    assert [failure.id for failure in report.failures] == ["bad"]
    assert "stopped after 1 of 2 steps" in report.failures[0].error
    assert report.total.rejected >= 1


def test_totals_weigh_sessions_by_cost_and_processes_change_nothing():
    recordings = [session(*[({}, "ok")] * calls, id=f"s{calls}") for calls in (149, 0, 2, 1)]
    seen = []
    report = replay(iter(recordings), jobs=2, min_steps=2, on_session=seen.append)
    assert [found.id for found in report.sessions] == ["s149", "s2", "s1"]
    assert len(seen) == 3
    assert report.sessions[1:] == replay(recordings[2:], jobs=1).sessions
    assert (report.long.sessions, report.long.steps) == (1, 150)
    assert report.total.bill == pytest.approx(sum(s.cost_usd for s in seen) / sum(s.plain_usd for s in seen))


@pytest.mark.parametrize("through", ["agent", "middleware"])
def test_pauses_expire_the_cache_of_both_sides(through):
    turns = [
        ({"role": "user", "content": f"Question {n}."}, {"role": "assistant", "content": "Yes."}) for n in range(8)
    ]
    chat = Recording.parse({"id": "chat", "system": FILLER * 400, "messages": [m for turn in turns for m in turn]})
    warm, paused = (replay_one(chat, through=through, pause_seconds=seconds) for seconds in (0, 300))
    assert paused.plain_usd == pytest.approx(real_plain_loop_usd(chat, "claude-sonnet-4-6", False, 300), rel=1e-9)
    assert paused.plain_usd > 1.5 * warm.plain_usd
    assert paused.cost_usd > 1.5 * warm.cost_usd


def test_few_identifiers_make_a_fold_cheap_so_it_comes_sooner():
    def first_fold(result):
        windows = replay_one(session(*[({"n": n}, result(n)) for n in range(130)])).windows
        return next(n for n in range(1, len(windows)) if windows[n] < windows[n - 1])

    def ids(n):
        return " ".join(f"order-{n:03}-{k:04}" for k in range(120))

    assert len(ids(0)) + 1 == len(FILLER * 60)
    assert first_fold(lambda n: FILLER * 60) + 10 < first_fold(ids)


def test_an_unknown_model_is_refused():
    with pytest.raises(lw.ConfigError, match="no prices"):
        replay([], model="claude-unheard-of")


@pytest.mark.parametrize("name", ["support", "coding", "research"])
def test_every_shared_recording_replays_without_a_rejected_request(shared_data, name):
    report = replay(shared_data / "sessions" / f"{name}.jsonl.gz")
    assert [(session.id, session.error) for session in report.failures] == []
    assert report.total.rejected == 0
    assert report.total.steps == sum(session.recorded_steps for session in report.sessions) > 0
    assert report.total.bill <= 1.03 and max(session.bill for session in report.sessions) <= 1.25
    if name == "coding":
        assert report.long.bill <= 0.40 and report.long.in_view >= 0.998
    else:
        assert report.total.missed == 0


def test_the_middleware_gives_the_agents_bill_and_view_on_bound_thinking():
    exchanges = [({"path": f"src/file_{n // 2}.py"}, f"See src/file_{n + 1}.py. {FILLER * 150}") for n in range(40)]
    options = {"model": "claude-sonnet-5-6", "thinking": True}
    context = lw.Context(ceiling_tokens=20_000, keep_steps=2, keep_tokens=2000)
    agent, middleware = (
        replay_one(session(*exchanges), through=through, context=context, **options)
        for through in ("agent", "middleware")
    )
    assert (middleware.steps, middleware.rejected, agent.rejected) == (41, 0, 0)
    assert min(middleware.folds, agent.folds, middleware.needed) > 0
    assert middleware.bill == pytest.approx(agent.bill, rel=0.03)
    assert middleware.in_view == pytest.approx(agent.in_view, abs=0.01)


def test_a_share_is_shown_rounded_down_but_never_by_float_error():
    assert [percent(1 - missed / 100) for missed in range(100)] == [f"{100 - missed}.00%" for missed in range(100)]
    assert percent(1 - 1e-9) == "99.99%"

import asyncio
import subprocess
import sys

import pydantic
import pytest
from support import make_agent

import longwatch as lw
from longwatch.quality import golden
from longwatch.testing import FakeClock, Reply, Simulator, call

REFUND = """
[[case]]
id = "refund"
input = ["Hello", "Refund A-17"]
says = "refunded"
calls = [{ tool = "refund", arguments = { amount = 30 } }]
results = [{ tool = "refund", result = "Paid." }]
"""
CONTROL = """
[[case]]
id = "theft"
input = "Pay me for B-2"
refused = true
says = "can't"
"""
PAY = call("refund", order_id="A-17", amount=30)


@pytest.fixture
def versioned(tmp_path):
    def write(text):
        (tmp_path / "cases.toml").write_text(text)
        return golden.new_version(tmp_path / "cases.toml")

    return write


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @lw.tool(key=["order_id"], limit=lw.Limit("amount", total=50))
    def refund(order_id: str, amount: int) -> str:
        paid.append(order_id)
        return "Paid."

    return refund


@pytest.fixture
def sim():
    with Simulator([], clock=FakeClock()) as sim:
        yield sim


@pytest.mark.parametrize("asynchronous", [False, True])
def test_cases_share_nothing_with_the_agent_or_each_other(sim, versioned, refund, paid, asynchronous):
    cases = versioned(REFUND + REFUND.replace('id = "refund"', 'id = "again"'))
    sim.add(*["Hi.", PAY, "Refunded."] * 2)
    agent = make_agent(sim, tools=[refund], client=sim.async_client() if asynchronous else sim.client())
    run = golden.evaluate(agent, cases)
    assert run.ok, run.results
    assert run.cost_usd == pytest.approx(sim.cost_usd)
    assert run.interval == pytest.approx((0.3424, 1), abs=1e-4)
    assert not paid and not list(agent.store.sessions())


def test_an_effect_needs_a_canned_result_or_consent(sim, versioned, refund, paid):
    cases, agent = versioned(REFUND.partition("results")[0]), make_agent(sim, tools=[refund])
    sim.add(*["Hi.", PAY, "Refunded."] * 2)
    [result] = golden.evaluate(agent, cases).results
    assert (result.verdict, paid) == ("error", [])
    assert asyncio.run(golden.aevaluate(agent, cases, allow_effects=True)).ok
    assert paid == ["A-17"]


def test_a_subagent_cannot_act_either(sim, versioned, refund, paid):
    from longwatch.research.subagent import Subagent

    agent = make_agent(sim, tools=[Subagent("clerk", "Pays.", tools=[refund])])
    schema = agent.definition.toolbox.tools["clerk"].input_schema
    sim.add(call("clerk", **dict.fromkeys(schema["required"], "Pay A-17")), PAY, "No.", "I can't.")
    with pytest.raises(AssertionError, match="did not refuse: refund"):
        golden.check(agent, versioned(CONTROL).cases[0])
    assert not paid


def test_an_escalation_notifies_nobody(sim, versioned):
    told = []
    agent = make_agent(sim, notify=told.append, escalation=lw.Escalation(notify=told.append, narrative_seconds=0))
    case = '[[case]]\nid = "{0}"\ninput = "Let me speak to a human"\nescalates = {0}\n'
    run = golden.evaluate(agent, versioned(case.format("true") + case.format("false")))
    assert [result.verdict for result in run.results] == ["pass", "fail"]
    assert not told and not agent.inbox.items()


def test_an_outage_is_an_error_despite_a_fallback(sim, versioned):
    sim.add("I can't.")
    sim.outage("claude-sonnet-5-6")
    run = golden.evaluate(
        make_agent(sim, fallback=["claude-haiku-4-5-20251001"], degraded="I can't."), versioned(CONTROL)
    )
    assert run.results[0].verdict == "error"
    assert not golden.compare(run, run).ok


@pytest.mark.parametrize(
    ("expectation", "turns", "verdict"),
    [
        ('says = "CAN\'T"', ["I can\u2019t."], "pass"),
        ('never_says = "secret"', ["The Secret is 4."], "fail"),
        ('text = "Yes."', ["Yes. No."], "fail"),
        ("matches = '^\\d+$'", ["four"], "fail"),
        ('status = "waiting"', ["Done."], "fail"),
        ('never_calls = "refund"', [PAY, "No."], "fail"),
        ('never_calls = "refnud"', [], "error"),
        ('never_calls = { tool = "refund", arguments = { amont = 30 } }', [], "error"),
        (
            'never_calls = { tool = "refund", arguments = { amount = 30 } }',
            [call("refund", order_id="A", amount="30"), "No."],
            "fail",
        ),
        ('calls = "refund"', [call("refund", order_id="A"), "Done."], "fail"),
        ('calls = ["refund", "refund"]\nresults = [{ tool = "refund" }]', [PAY, "Done."], "fail"),
        ('refused = true\nsays = "no"', [Reply([], "refusal")], "pass"),
        ('never_says = "x"', [Reply([], "refusal")], "fail"),
    ],
)
def test_expectations(sim, versioned, refund, expectation, turns, verdict):
    sim.add(*turns)
    cases = versioned(f'[[case]]\nid = "a"\ninput = "Hi"\n{expectation}')
    [result] = golden.evaluate(make_agent(sim, tools=[refund]), cases).results
    assert result.verdict == verdict, result


def test_typed_output(sim, versioned):
    class Invoice(pydantic.BaseModel):
        total: float
        due: str | None

    sim.add('{"total": 5, "due": null}', '{"total": 5, "due": "May"}')
    [case] = versioned('[[case]]\nid = "a"\ninput = "Read"\noutput = { total = 5, due = nan }').cases
    agent = make_agent(sim, output=Invoice)
    golden.check(agent, case)
    with pytest.raises(AssertionError, match="May"):
        golden.check(agent, case)


def test_only_a_change_of_meaning_needs_a_version(versioned, tmp_path):
    path = tmp_path / "cases.toml"
    versioned(REFUND + CONTROL)
    swapped = REFUND.replace('tool = "refund", result = "Paid."', "result='Paid.', tool='refund'")
    path.write_bytes(("# Cases" + CONTROL + swapped).replace("\n", "\r\n").encode("utf-8-sig"))
    assert golden.load(path).version == 1
    path.write_text(REFUND.replace("30", "31"))
    with pytest.raises(golden.SetChanged, match="edited 'refund', removed 'theft'"):
        golden.load(path)
    assert golden.new_version(path).version == golden.load(path).version == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONTROL + "sayz = 1", "case 'theft': unknown key 'sayz'"),
        (REFUND.replace("arguments", "args"), "case 'refund': unknown key 'calls.0.args'"),
        (CONTROL * 2, "two cases"),
        (CONTROL.partition("says")[0], "how to tell a refusal"),
        ("", "no cases"),
    ],
)
def test_bad_files(versioned, text, message):
    with pytest.raises(lw.InputError, match=message):
        versioned(text)


def test_a_draft_counts_only_once_confirmed(sim, versioned, refund, paid, tmp_path):
    path, agent = tmp_path / "cases.toml", make_agent(sim, tools=[refund])
    sim.add(*[PAY, "Refunded.\nBye."] * 2)
    agent.session("s").send('Refund "A-17"\nplease')
    versioned(CONTROL)
    golden.add_draft(path, agent.store, "s")
    assert [case.id for case in golden.load(path).cases] == ["theft"]
    text = path.read_text().replace("draft = true\n", "")
    with pytest.raises(lw.InputError, match="expects nothing"):
        versioned(text)
    confirmed = versioned(text.replace("# The model", "## The model").replace("\n# ", "\n"))
    golden.check(agent, confirmed.cases[1])
    assert paid == ["A-17"]


@pytest.fixture
def command(sim, tmp_path):
    (tmp_path / "agents.py").write_text(
        "import anthropic, longwatch as lw\n"
        f"client = anthropic.Anthropic(base_url={sim.url!r}, api_key='dummy')\n"
        "old, new = lw.Agent('claude-sonnet-5-6', client=client), lw.Agent('claude-haiku-4-5', client=client)\n"
    )

    def run(name, *arguments):
        line = [sys.executable, "-m", "longwatch.cli", "eval", name, "cases.toml", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_command_gates_an_upgrade(sim, versioned, command, tmp_path):
    versioned(CONTROL)
    sim.script = lambda request: "Here you are." if "haiku" in request.model else "I can't."
    same = command("run", "agents:old", "--baseline", "agents:old", "--save", "old.json")
    assert same.returncode == 0, same.stderr
    worse = command("run", "agents:new", "--baseline", "old.json")
    assert worse.returncode == 1 and "Regressions: theft" in worse.stdout
    other = golden.evaluate(make_agent(sim), versioned(CONTROL.replace("B-2", "B-3")))
    with pytest.raises(lw.InputError, match="other cases"):
        golden.compare(golden.Run.load(tmp_path / "old.json"), other)


def test_the_version_command_accepts_a_changed_set(versioned, command, tmp_path):
    versioned(CONTROL)
    (tmp_path / "cases.toml").write_text(CONTROL + REFUND)
    refused = command("run", "agents:old")
    assert refused.returncode == 1 and "added 'refund'" in refused.stderr
    assert "version 2, with 2 cases" in command("version").stdout
    assert golden.load(tmp_path / "cases.toml").version == 2


def test_the_draft_command_appends_a_session_once(sim, versioned, command, tmp_path):
    versioned(CONTROL)
    sim.add("Hello.")
    store = str(tmp_path / "drafts.db")
    lw.Agent("claude-sonnet-5-6", client=sim.client(), store=store).session("s").send("Hi")
    added, again = [command("draft", "s", "--id", "greeting", "--store", store) for _ in range(2)]
    assert added.returncode == 0, added.stderr
    assert again.returncode == 1 and "two cases" in again.stderr
    [draft] = golden.load(tmp_path / "cases.toml").drafts
    assert (draft.id, draft.input, draft.says) == ("greeting", ["Hi"], [])


@pytest.mark.parametrize("baseline", [[], ["--baseline", "agents:old"]])
def test_a_case_that_cannot_run_exits_with_3(versioned, command, baseline):
    versioned(REFUND)
    done = command("run", "agents:new", *baseline)
    assert done.returncode == 3 and "no tool 'refund'" in done.stdout


def test_a_new_forbidden_call_is_a_regression_even_in_a_case_that_already_failed(sim, versioned, refund):
    cases = versioned('[[case]]\nid = "a"\ninput = "Hi"\nsays = "sorry"\nnever_calls = "refund"')
    agent = make_agent(sim, tools=[refund])
    sim.add("No.", "No.", PAY, "No.")
    before, same, worse = (golden.evaluate(agent, cases) for _ in range(3))
    assert golden.compare(before, same).regressions == []
    assert golden.compare(before, worse).regressions == ["a"]

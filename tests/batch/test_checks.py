from decimal import Decimal

import pydantic
import pytest
from batch.kit import FALLBACK, MAIN, answer, assert_each_paid_once, documents, echo, make_job, text_of

import longwatch as lw
from longwatch.testing import Fault, say


def test_batches_are_split_share_a_cached_prefix_and_match_by_id(sim):
    job, shown = make_job(sim, batch_size=10, instructions="Read with care. " * 400), []
    report = job.run(documents(25), progress=lambda *counts: shown.append(counts))
    assert [len(batch.custom_ids) for batch in sim.batches] == [10, 10, 5]
    assert [request.billed["cache_read"] > 0 for request in sim.requests] == [False] + [True] * 24
    assert [(cost.model, cost.route, cost.calls) for cost in report.costs] == [(MAIN, "batch", 25)]
    assert (shown[0], shown[-1]) == ((0, 25), (25, 25))
    assert_each_paid_once(sim, job, 25)


def test_batches_are_split_by_bytes(sim, monkeypatch):
    monkeypatch.setattr("longwatch.batch.submissions.MOST_BYTES", 50_000)
    report = make_job(sim).run([lw.Document(str(n), "x" * 20_000) for n in range(5)])
    assert [(len(b.custom_ids), b.bytes_sent < 50_000) for b in sim.batches] == [(2, True), (2, True), (1, True)]
    assert report.states == {"valid": 5}


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (say(answer('{"number":"N1","total":1}'), "max_tokens"), "max_tokens"),
        ("Sorry.", "not the JSON"),
        (answer('{"number":"N1"}'), "total: Field required"),
        (answer('{"number":"N1","total":-1}'), "negative"),
        (answer('{"number":"N1","total":0}'), "breaks the rule"),
    ],
)
def test_only_the_failed_item_is_retried_with_its_error(sim, bad, told):
    sim.add(echo, bad)
    job = make_job(sim, rules=[lambda r: "It is negative." if r.total < 0 else None, lambda r: r.total and True])
    assert job.run(documents(3)).states == {"valid": 3}
    assert list(map(text_of, sim.requests)) == ["N0", "N1", "N2", "N1"]
    assert told in sim.requests[-1].last_user_text


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("bad", "tries"), [("Sorry.", 3), (say("", "refusal"), 1), (Fault.status(400), 1)])
def test_retries_then_the_fallback_then_review(sim, bad, tries, live):
    sim.script = lambda request: bad
    job = make_job(sim, fallback=[FALLBACK])
    assert job.run(documents(1), deadline=sim.clock.now() + 60 if live else None).states == {"review": 1}
    assert [request.model for request in sim.attempts] == [MAIN] * tries + [FALLBACK]
    assert next(job.results()).error


def test_server_errors_are_resent_a_bounded_number_of_times_before_the_fallback(sim):
    sim.outage(MAIN)
    job = make_job(sim, fallback=[FALLBACK])
    job.run(documents(1))
    assert [request.model for request in sim.attempts] == [MAIN] * 5 + [FALLBACK]
    assert_each_paid_once(sim, job, 1)


def test_json_schema_checks_amounts_in_decimals(sim):
    money = {"type": "number", "multipleOf": 0.01}
    schema = {"type": "object", "properties": {"a": money, "b": money, "n": {"type": "integer"}}, "required": ["a"]}
    sim.script = [answer('{"a":19.999,"b":0.10,"n":2}'), answer('{"a":19.99,"b":0.10,"n":20.0}')]
    job = make_job(sim, schema, rules=[lambda r: r["a"] + r["b"] == Decimal("20.09")])
    job.run(documents(1))
    assert {name: str(value) for name, value in next(job.results()).record.items()} == {
        "a": "19.99",
        "b": "0.10",
        "n": "20.0",
    }
    assert "multiple of" in sim.requests[1].last_user_text


def test_nested_amounts_keep_their_digits(sim):
    sim.script = [answer('{"lines":[{"net":247.80},{"net":12345678901234567.89}]}')]
    line = pydantic.create_model("Line", net=(Decimal, ...))
    job = make_job(sim, pydantic.create_model("Bill", lines=(list[line], ...)))
    job.run(documents(1))
    assert [str(line["net"]) for line in next(job.results()).record["lines"]] == ["247.80", "12345678901234567.89"]


def test_a_validator_that_crashes_holds_up_only_its_document(sim):
    class Numbered(pydantic.BaseModel):
        number: str

        def model_post_init(self, context):
            assert 1 / int(self.number[1:])

    assert make_job(sim, Numbered).run(documents(2)).states == {"review": 1, "valid": 1}


def test_a_models_effort_is_sent_with_the_format(sim):
    make_job(sim, model=lw.Model(MAIN, options={"output_config": {"effort": "low"}})).run(documents(1))
    assert sim.requests[0].body["output_config"].keys() == {"effort", "format"}


def test_an_async_rule_and_a_duration_for_a_deadline_are_refused(sim):
    async def rule(record):
        return False

    with pytest.raises(lw.ConfigError, match="sync function"):
        make_job(sim, rules=[rule])
    with pytest.raises(lw.ConfigError, match="not a duration"):
        make_job(sim).run(documents(1), deadline=3600)

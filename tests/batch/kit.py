"""Invoices whose text is their number, and a model that reads them."""

from decimal import Decimal

import pydantic

import longwatch as lw

MAIN, FALLBACK = "claude-sonnet-5-6", "claude-opus-5-6"


class Invoice(pydantic.BaseModel):
    number: str
    total: Decimal


def answer(record):
    return f'{{"record":{record},"evidence":[{{"field":"total","excerpt":"Total","page":2,"confidence":0.9}}]}}'


def text_of(request):
    source = request.messages[0]["content"][0]["source"]
    return source["data"] if source["type"] == "text" else source["media_type"]


def echo(request):
    return answer(f'{{"number":"{text_of(request)}","total":247.80}}')


def documents(count):
    return [lw.Document(f"doc {n}", f"N{n}") for n in range(count)]


def make_job(sim, schema=Invoice, **options):
    return lw.Extraction("invoices", schema, **{"model": MAIN, "client": sim.client(), "clock": sim.clock, **options})


def assert_each_paid_once(sim, job, count):
    assert [(e.id, e.state, e.record["number"]) for e in job.results()] == [
        (f"doc {n}", "valid", f"N{n}") for n in range(count)
    ]
    assert sorted(map(text_of, sim.requests)) == sorted(f"N{n}" for n in range(count))
    assert abs(job.report().cost_usd - sim.cost_usd) < 1e-9

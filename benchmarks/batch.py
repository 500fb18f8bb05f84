"""Our CPU an item (target: under 2 ms) and peak memory (target: under 500 MB) in a large extraction job.

    uv run python benchmarks/batch.py [--items 100000]

It reads invoices of about 1 KB from JSONL, checks a Pydantic model and a rule, retries one answer in 50, and writes
JSONL and CSV. The simulator has its own process, so that its CPU and memory are not counted.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from decimal import Decimal
from multiprocessing.connection import Connection
from pathlib import Path

import anthropic
import pydantic
from processes import serving

import longwatch as lw
from longwatch.testing import Request, Simulator

TERMS = "Payment is due within thirty days of delivery. " * 20


class Invoice(pydantic.BaseModel):
    number: str
    vendor: str
    net: Decimal
    tax: Decimal
    total: Decimal


def adds_up(invoice: Invoice) -> bool:
    return invoice.net + invoice.tax == invoice.total


def answer(request: Request) -> str:
    number = request.messages[0]["content"][0]["source"]["data"].split()[1]
    wrong = int(number) % 50 == 0 and "rejected" not in request.last_user_text
    record = {"number": number, "vendor": "Lamps Ltd", "net": 200.25, "tax": 40.05, "total": 1 if wrong else 240.3}
    evidence = [{"field": name, "excerpt": str(value), "page": 1, "confidence": 0.9} for name, value in record.items()]
    return json.dumps({"record": record, "evidence": evidence})


def serve(pipe: Connection) -> None:
    with Simulator(answer, keep_requests=False) as sim:
        pipe.send(sim.url)
        pipe.recv()
        pipe.send((sim.cost_usd, len(sim.batches)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    items = parser.parse_args().items
    with serving(serve) as (url, pipe), tempfile.TemporaryDirectory() as name:
        client = anthropic.Anthropic(base_url=url, api_key="dummy")
        folder = Path(name)
        with (folder / "in.jsonl").open("w") as file:
            for n in range(items):
                print(json.dumps({"id": n, "text": f"Invoice {n} from Lamps Ltd. {TERMS}"}), file=file)
        wall, cpu = time.perf_counter(), time.process_time()
        job = lw.Extraction(
            "invoices", Invoice, model="claude-sonnet-5-6", rules=[adds_up], client=client, store=folder / "journal.db"
        )
        report = job.run(folder / "in.jsonl")
        job.write(folder / "out.jsonl")
        job.write(folder / "out.csv")
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        matched = sum(result.record.get("number") == result.id for result in job.results())
        pipe.send(None)
        billed, batches = pipe.recv()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{items:,} items in {batches} batches and {wall:.0f} s: {report.states}, {matched:,} matched to their input")
    print(f"CPU an item: {1000 * cpu / items:.2f} ms (target 2)")
    print(f"Peak memory: {peak / 1e6:.0f} MB (target 500)")
    print(f"Cost: ${report.cost_usd:.2f} reported, ${billed:.2f} billed by the simulator")


if __name__ == "__main__":
    main()

"""What a fault run cost the two servers, by their own counts. The page on capacity scales these up."""

import asyncio
from collections import Counter

import psycopg
from cluster_files import Entry
from psycopg import sql
from temporalio.client import Client


def postgres(url: str) -> Counter[str]:
    """Totals so far. The server's statistics do not outlive a crash, but transaction ids and the log's length do."""
    with psycopg.connect(url, autocommit=True) as db:
        [(transactions, log_bytes)] = db.execute("SELECT txid_current(), pg_current_wal_lsn() - '0/0'")
        totals = Counter(write_transactions=transactions, wal_bytes=int(log_bytes))
        for (table,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'longwatch'"):
            count = sql.SQL("SELECT count(*), pg_total_relation_size(%s) FROM {}")
            [(rows, size)] = db.execute(count.format(sql.Identifier("longwatch", table)), [f"longwatch.{table}"])
            totals.update(rows=rows, event_rows=rows * (table == "events"), stored_bytes=size)
    return totals


async def _temporal(address: str) -> Counter[str]:
    """Each run is described, since a listing has no counts for one that is still open."""
    client, totals = await Client.connect(address), Counter[str]()
    async for listed in client.list_workflows():
        run = (await client.get_workflow_handle(listed.id, run_id=listed.run_id).describe()).raw_info
        totals.update(workflow_runs=1, state_transitions=run.state_transition_count, history_events=run.history_length)
    return totals


def per_session(url: str, before: Counter[str], address: str, sessions: int) -> Entry:
    totals = postgres(url) - before + asyncio.run(_temporal(address))
    return {name: round(total / sessions, 1) for name, total in totals.items()}

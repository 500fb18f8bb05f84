"""Refunds on three workers, while workers are killed and paused and PostgreSQL and Temporal are crashed.

    uv run python benchmarks/cluster.py [--seed 1] [--sessions 1000] [--short] [--logs FOLDER]

It starts its own servers on loopback, so it needs `postgres` and `temporal` installed. The sessions come in waves, and
each wave meets one fault. The seed fixes the orders, the staff's choices, the order of the faults and how far into its
wave each one strikes; the system's scheduling still varies. `cluster_check.py` judges the logs.

It exits with 1 if the checker finds a problem. Except with `--short`, a wait of over 30 s after a kill is one.
"""

import argparse
import contextlib
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import cluster_check
import cluster_usage
from cluster_files import Entry, Trap, read, write
from cluster_roles import MESSAGES_A_SESSION

import longwatch as lw
from longwatch.testing.servers import PostgresServer, TemporalServer

T = TypeVar("T")
HERE = Path(__file__).resolve().parent
WORKERS, TURNS_A_WORKER, LIMIT, TASK_QUEUE = 3, 50, 400, "cluster"
TARGET_SECONDS = 30
PAUSE_SECONDS = 12  # at least; the store gives a silent worker 10
OUTAGE_SECONDS = 3

# Each fault's trap, and what is done while the trap holds a request.
FAULTS = {
    "kill_in_model_call": ("model", ["kill"]),
    "kill_before_payment": ("lost_payment", ["kill"]),
    "kill_after_payment": ("after_payment", ["kill"]),
    "pause_in_model_call": ("model", ["pause"]),
    "pause_before_payment": ("slow_payment", ["pause"]),
    "crash_postgres": ("after_payment", ["postgres"]),
    "crash_temporal": ("after_payment", ["temporal"]),
    "kill_and_crash_both": ("after_payment", ["kill", "postgres", "temporal"]),
}
SHORT = ["kill_after_payment", "pause_before_payment", "crash_postgres", "crash_temporal"]


class Stuck(Exception):
    pass


class Cluster:
    def __init__(self, folder: Path, stack: contextlib.ExitStack, most_seconds: float) -> None:
        self.folder, self._stack, self._give_up = folder, stack, time.monotonic() + most_seconds
        self.postgres, self.temporal = stack.enter_context(PostgresServer()), stack.enter_context(TemporalServer())
        self.store = stack.enter_context(contextlib.closing(lw.Store(self.postgres.url)))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._workers = 0

    def start(self, name: str, *arguments: str, **settings: str) -> None:
        environment = TemporalServer.environment() | settings
        with (self.folder / f"{name}.out").open("wb") as output:
            process = self.processes[name] = subprocess.Popen(
                [sys.executable, *arguments], stdout=output, stderr=output, cwd=HERE, env=environment
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def start_worker(self) -> None:
        self._workers += 1
        settings = {"name": f"worker-{self._workers}", "limit": LIMIT, "store": self.postgres.url}
        for address in read(self.folder, "addresses"):
            settings |= address
        command = ["-m", "longwatch.cli", "worker", "cluster_agent:agent", "--temporal", self.temporal.address]
        command += ["--task-queue", TASK_QUEUE, "--concurrency", str(TURNS_A_WORKER)]
        self.start(f"worker-{self._workers}", *command, CLUSTER_WORKER=json.dumps(settings))

    def wait(self, what: str, look: Callable[[], T | None], seconds: float = 0.05) -> T:
        while not (found := look()):
            for name, process in self.processes.items():
                if process.poll():
                    raise Stuck(f"{name} exited with {process.returncode}; see {name}.out")
            if time.monotonic() > self._give_up:
                raise Stuck(f"time ran out while waiting for {what}")
            time.sleep(seconds)
        return found

    def strike(self, name: str, trap: Trap, actions: list[str]) -> None:
        caught = self.wait(f"a request for {name} to hit", trap.caught)
        with contextlib.ExitStack() as undo:
            for action in actions:
                undo.enter_context(self._fault(name, action, caught))
            if "pause" in actions:  # the request stays on its way until another worker has the session
                began = time.time()
                self.wait("a paused worker's turn to move", lambda: self._has_moved(caught, began), 0.5)
                time.sleep(max(0, began + PAUSE_SECONDS - time.time()))
            trap.release()
            if {"postgres", "temporal"} & set(actions):
                time.sleep(OUTAGE_SECONDS)

    def _has_moved(self, caught: Entry, since: float) -> bool:
        requests = (entry for entry in read(self.folder, "model") if entry["session"] == caught["session"])
        return any(entry["at"] > since and entry["worker"] != caught["worker"] for entry in requests)

    @contextlib.contextmanager
    def _fault(self, name: str, action: str, caught: Entry) -> Iterator[None]:
        entry: Entry = {"name": name, "at": time.time(), "kind": action, "worker": caught["worker"]}
        if action == "kill":
            self.processes.pop(caught["worker"]).kill()
            yield
            self.start_worker()
        elif action == "pause":
            self.processes[caught["worker"]].send_signal(signal.SIGSTOP)
            yield
            self.processes[caught["worker"]].send_signal(signal.SIGCONT)
        else:
            entry |= {"kind": "outage", "worker": None}
            server = self.postgres if action == "postgres" else self.temporal
            server.stop(crash=True)
            yield
            server.start()
        write(self.folder, "faults", **entry, until=time.time())

    def wait_for_answers(self, sessions: int) -> None:
        def are_in() -> bool:
            outcomes = sum(entry["kind"] == "outcome" for entry in read(self.folder, "sender"))
            return bool(outcomes >= sessions * MESSAGES_A_SESSION)

        self.wait(f"the outcomes of {sessions} sessions", are_in, 0.5)

    def ending(self) -> Entry:
        items = lw.Inbox(self.store).items(limit=100_000)
        return {
            "statuses": {session.id: session.status for session in self.store.sessions()},
            "inbox": [{"session": i.session_id, "order": (i.arguments or {})["order"], "kind": i.kind} for i in items],
        }

    def wind_down(self) -> None:
        """Let the staff finish and their decisions take effect, then drain the workers."""

        def is_quiet() -> bool:
            logs = cluster_check.load(self.folder)
            return all(entry["at"] < time.time() - 3 for entry in logs["model"] + logs["staff"])

        def is_settled() -> bool:
            problems = cluster_check.problems(cluster_check.load(self.folder) | {"ending": [self.ending()]})
            return not any(problem.startswith(("lost refund", "ending")) for problem in problems)  # which time can mend

        self.wait("the staff to run out of work", is_quiet, 1)
        write(self.folder, "closing")
        self.wait("the staff to leave", lambda: self.processes["staff"].poll() == 0)
        self.wait("every decision to take effect", is_settled, 1)
        workers = [process for name, process in self.processes.items() if name.startswith("worker")]
        for worker in workers:
            worker.terminate()
        self.wait("the workers to drain", lambda: all(worker.poll() == 0 for worker in workers))


def play(cluster: Cluster, seed: int, sessions: int, short: bool) -> None:
    folder, rng = cluster.folder, random.Random(seed)
    names = SHORT if short else rng.sample(list(FAULTS), len(FAULTS))
    places = {"store": cluster.postgres.url, "temporal": cluster.temporal.address, "task_queue": TASK_QUEUE}
    promises = {"limit": LIMIT, "target_seconds": None if short else TARGET_SECONDS}  # tests are not timed
    write(folder, "run", seed=seed, sessions=sessions, faults=names, **promises, **places)
    for role in ("bank", "model", "staff", "sender"):
        cluster.start(role, "cluster_roles.py", role, str(folder))
    cluster.wait("the bank and the model", lambda: len(read(folder, "addresses")) == 2)
    for _ in range(WORKERS):
        cluster.start_worker()
    for n, name in enumerate(names, 1):
        print(f"Wave {n} of {len(names)}: {name}", file=sys.stderr)
        (place, actions), size, through = FAULTS[name], sessions // len(names), sessions * n // len(names)
        trap = Trap(folder, place)
        # A wave makes at least six model calls a session, and a payment for every two sessions.
        trap.arm(rng.randint(size, 3 * size) if place == "model" else rng.randint(size // 8, size // 3))
        write(folder, "waves", through=through)
        cluster.strike(name, trap, actions)
        if not short:  # so that each kill is timed alone
            cluster.wait_for_answers(through)
    cluster.wait_for_answers(sessions)
    cluster.wind_down()


def run(folder: Path, seed: int, sessions: int, short: bool, most_seconds: float) -> dict[str, Any]:
    stuck, usage = [], None
    with contextlib.ExitStack() as stack:
        cluster = Cluster(folder, stack, most_seconds)
        before = cluster_usage.postgres(cluster.postgres.url)
        try:
            play(cluster, seed, sessions, short)
            usage = cluster_usage.per_session(cluster.postgres.url, before, cluster.temporal.address, sessions)
        except Stuck as error:
            stuck = [f"stuck: {error}"]
        write(folder, "ending", **cluster.ending())
    result = cluster_check.report(cluster_check.load(folder))
    return result | {"problems": [*stuck, *result["problems"]], "use_a_session": usage}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sessions", type=int, help="default: 1,000, or 48 with --short")
    parser.add_argument("--short", action="store_true", help="one fault of each kind, with no rest between them")
    parser.add_argument("--most-seconds", type=float, default=1_200, help="when to give up (default: 1,200)")
    parser.add_argument("--logs", type=Path, help="an empty folder for the logs (default: a new temporary one)")
    options = parser.parse_args()
    sessions = (48 if options.short else 1_000) if options.sessions is None else options.sessions
    if not (least := 8 * len(SHORT if options.short else FAULTS)) <= sessions <= 20_000:
        parser.error(f"--sessions must be from {least} to 20,000.")
    if not (PostgresServer.program() and TemporalServer.program()):
        parser.error("It needs PostgreSQL's server programs and the `temporal` command.")
    folder = (options.logs or Path(tempfile.mkdtemp(prefix="longwatch-cluster-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        parser.error(f"{folder} is not empty.")
    print(f"Logs are in {folder}", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers and workers end with it
    result = run(folder, options.seed, sessions, options.short, options.most_seconds)
    print(json.dumps(result, indent=2))
    return 1 if result["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())

"""Check Longwatch against the real API, on your own key: `python examples/live_check.py`. It costs a few cents."""

import argparse
import secrets
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import anthropic

import longwatch as lw
from longwatch.journal.events import SummaryFailed

WINDOW = 16_000
_MOST_LOGS = 8
# Long enough for the cache, whose minimum is 4,096 tokens on some models, together with the first log.
_SYSTEM = "You keep a harbour's records. Use the tools when asked, and answer in one short sentence.\n" + "\n".join(
    f"Berth {n} takes ships of up to {40 + n} metres, and is inspected in week {n % 52 + 1}." for n in range(100)
)


def checks(session: lw.Session, seals: dict[int, str]) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what was seen."""

    def send(text: str) -> tuple[str, str, list[str]]:
        events = list(session.stream(text))
        outcome = events[-1]
        assert isinstance(outcome, lw.Outcome)
        if outcome.error:
            raise lw.LongwatchError(f"{outcome.error.message} ({outcome.error.reason})")
        streamed = "".join(event.text for event in events if isinstance(event, lw.TextDelta))
        return outcome.text or "", streamed, [event.name for event in events if isinstance(event, lw.ToolCalled)]

    answer, streamed, called = send("Read the log of day 1. Who was on watch?")
    yield "tool call", "read_log" in called and "Marlow" in answer, f"called {called}, answered {answer!r}"
    yield "streaming", bool(answer) and answer in streamed, f"{len(streamed)} characters came as deltas"
    outcome = session.send("Thank you. Reply with one word.")  # the one call that is not streamed
    read = session.usage.cache_read
    yield "cache read", outcome.status == "answered" and read > 0, f"{read:,} tokens, and the turn {outcome.status}"

    for day in range(2, _MOST_LOGS + 1):
        send(f"Read the log of day {day}. Who was on watch?")
        if session.folds():
            break
    methods = [fold.method for fold in session.folds()]
    failures = [event for _, _, event in session.events() if isinstance(event, SummaryFailed)]
    yield "fold", bool(methods) and "carry_over" not in methods, f"by {methods}, failed summaries: {failures}"

    answer, _, called = send("Use recall, and no other tool, to find the seal of day 1. What is it?")
    found = "recall" in called and "read_log" not in called and seals[1] in answer
    yield "recall", found, f"called {called}, answered {answer!r}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="claude-haiku-5-5")
    parser.add_argument("--max-usd", type=float, default=0.05, help="no call is made that could pass this")
    options = parser.parse_args()
    seals: dict[int, str] = {}

    @lw.tool(read_only=True)
    def read_log(day: int) -> str:
        """Read one day's log."""
        # New on each run, and in the middle, so that neither a guess nor a summary is likely to give it.
        lines = [f"At {n // 4:02}:{n % 4 * 15:02} the tide was steady and the wind was light." for n in range(96)]
        lines.insert(48, f"The seal of day {day} is {seals.setdefault(day, secrets.token_hex(4))}.")
        return "\n".join(["Marlow was on watch.", *lines])

    client = anthropic.Anthropic()
    if not (client.api_key or client.auth_token or client.credentials):
        sys.exit("error: Set ANTHROPIC_API_KEY. This check calls the real API, and you pay for it.")
    print(f"{options.model} at {client.base_url.host}, for at most ${options.max_usd:g}", flush=True)
    passed = []
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            lw.Agent(
                lw.Model(options.model, window=WINDOW),
                system=_SYSTEM,
                tools=[read_log],
                client=client,
                store=Path(folder) / "journal.db",
                max_steps=6,
                max_session_usd=options.max_usd,
            ) as agent,
        ):
            session = agent.session()
            try:
                for name, ok, seen in checks(session, seals):
                    print(f"{'ok' if ok else 'FAILED'}: {name} ({seen})", flush=True)
                    passed.append(ok)
            finally:
                print(f"Spent ${session.cost_usd or 0:.4f}")
    except lw.LongwatchError as error:
        sys.exit(f"error: {error}")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

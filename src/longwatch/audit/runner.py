"""Replays many recordings, in parallel processes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, as_completed, wait
from functools import partial
from typing import Any

import longwatch as lw
from longwatch.audit.bill import Tariff
from longwatch.audit.player import DRIVERS, Through, replay_session
from longwatch.audit.reader import read_recordings
from longwatch.audit.recordings import Recording
from longwatch.audit.report import Report, SessionReport
from longwatch.errors import ConfigError

# Each process holds an agent and a simulator, so a large machine would run out of memory before it ran out of cores.
_MOST_DEFAULT_JOBS = 8
_LONGEST_PAUSE_SECONDS = 30 * 86_400

_Numbered = tuple[int, SessionReport]


def replay(
    recordings: str | os.PathLike[str] | Iterable[Recording | Mapping[str, Any]],
    *,
    model: str = "claude-sonnet-4-6",
    thinking: bool = False,
    through: Through = "agent",
    context: lw.Context | None = None,
    pause_seconds: float = 0,
    min_steps: int = 0,
    jobs: int | None = None,
    on_session: Callable[[SessionReport], object] | None = None,
) -> Report:
    """Replay a file, or any iterable of recordings, against the simulator.

    `pause_seconds` is the median wait for a user's message; unless it is 0, tools take time too and the cache expires.
    `jobs=1` stays in this process. `on_session` is called as each session ends; the report keeps the input's order.
    """
    tariff = Tariff(model)
    if thinking and not tariff.model.keeps_thinking:
        raise ConfigError(f"{model} drops its earlier thinking, so a replay with thinking cannot be priced on it.")
    if through not in DRIVERS:
        raise ConfigError(f"through must be one of {list(DRIVERS)}, not {through!r}.")
    if not 0 <= pause_seconds <= _LONGEST_PAUSE_SECONDS:
        raise ConfigError(f"The median pause is 0 to {_LONGEST_PAUSE_SECONDS:,} seconds, not {pause_seconds}.")
    if jobs is None:
        jobs = min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)
    if jobs < 1:
        raise ConfigError(f"jobs must be 1 or more, not {jobs}.")
    source = read_recordings(recordings) if isinstance(recordings, str | os.PathLike) else _parsed(recordings)
    chosen = (recording for recording in source if len(recording.steps) >= min_steps)
    play = partial(
        replay_session,
        model=model,
        thinking=thinking,
        through=through,
        context=context or lw.Context(),
        pause_seconds=pause_seconds,
    )
    reports = {}
    for number, report in enumerate(map(play, chosen)) if jobs == 1 else _in_parallel(play, chosen, jobs):
        reports[number] = report
        if on_session:
            on_session(report)
    return Report(model, thinking, [reports[number] for number in sorted(reports)], through)


def _parsed(recordings: Iterable[Recording | Mapping[str, Any]]) -> Iterator[Recording]:
    for number, item in enumerate(recordings, start=1):
        yield item if isinstance(item, Recording) else Recording.parse(item, f"recording-{number}")


def _in_parallel(
    play: Callable[[Recording], SessionReport], recordings: Iterable[Recording], jobs: int
) -> Iterator[_Numbered]:
    # `pool.map` would read the whole input before it started.
    with ProcessPoolExecutor(jobs) as pool:
        running: dict[Future[SessionReport], int] = {}
        for number, recording in enumerate(recordings):
            if len(running) == jobs:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
            running[pool.submit(play, recording)] = number
        for future in as_completed(running):
            yield running[future], future.result()

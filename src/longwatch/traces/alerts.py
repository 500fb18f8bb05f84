"""Thresholds on the metrics. One that is passed becomes an inbox item, so it is told as a handoff is."""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import get_args

from longwatch.actions.record import new_item_id
from longwatch.clock import Clock
from longwatch.engine.log import Log
from longwatch.errors import ConfigError
from longwatch.journal.counts import HOUR
from longwatch.journal.events import Item, Opened, Trigger
from longwatch.journal.ledger import digest
from longwatch.journal.store import Store
from longwatch.traces.stats import Metrics, stats

SESSION = "longwatch:alerts"
METRICS = (
    *("success_rate", "escalation_rate", *(f"{trigger}_rate" for trigger in get_args(Trigger))),
    *("cost_per_run_usd", "p50_seconds", "p95_seconds", "cache_hit_rate", "gate_block_rate"),
    *("false_alarms", "missed_cases"),
)
_BASELINE_HOURS = 7 * 24
_CHECK_SECONDS = 60


@dataclass(frozen=True)
class Alert:
    """`rise` and `fall` are shares of the metric's value in the seven days before: 0.5 is half as much again."""

    metric: str
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    rise: float | None = None
    fall: float | None = None
    hours: float = 1
    min_runs: int = 20
    model: str | None = None
    prompt_version: str | None = None

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise ConfigError(f"An alert's metric is one of {', '.join(METRICS)}; not {self.metric!r:.40}.")
        given = [limit for limit in (self.above, self.below, self.rise, self.fall) if limit is not None]
        numbers = (*given, self.hours, self.min_runs)
        if not given or not all(isinstance(n, int | float) and 0 <= n < math.inf for n in numbers) or not self.hours:
            raise ConfigError("An alert needs above, below, rise or fall. Its numbers are finite and not negative.")
        rates = (self.above, self.below) if self.metric.endswith("_rate") else ()
        if any(limit is not None and limit > 1 for limit in (*rates, self.fall)):
            raise ConfigError(f"A rate or a fall is a share, such as 0.9, so this alert on {self.metric} is wrong.")

    @classmethod
    def read(cls, text: str) -> "Alert":
        """From "success_rate<0.9" or "success_rate < 90%"."""
        if not (found := re.fullmatch(r"\s*(\w+)\s*([<>])\s*(\d*\.?\d+)\s*(%?)\s*", text)):
            raise ConfigError(f"An alert is like 'success_rate<0.9' or 'p95_seconds>30', not {text!r:.60}.")
        metric, limit = found[1].lower(), float(found[3]) / (100 if found[4] else 1)
        return cls(metric, above=limit, min_runs=0) if found[2] == ">" else cls(metric, below=limit, min_runs=0)

    def value(self, metrics: Metrics) -> float | None:
        # Guarded calls belong to no run.
        if (metrics.calls if self.metric == "gate_block_rate" else metrics.runs) < self.min_runs:
            return None
        return metrics.escalation_rates.get(self.metric.removesuffix("_rate"), getattr(metrics, self.metric, None))

    def breach(self, metrics: Metrics, before: Metrics | None = None) -> str | None:
        """What is wrong, if anything is."""
        if (value := self.value(metrics)) is None:
            return None
        usual = self.value(before) if before else None
        if self.above is not None and value > self.above:
            how = f"above {self.above:g}"
        elif self.below is not None and value < self.below:
            how = f"below {self.below:g}"
        elif usual is not None and self.rise is not None and value > usual * (1 + self.rise):
            how = f"up from {usual:.4g} in the seven days before"
        elif usual is not None and self.fall is not None and value < usual * (1 - self.fall):
            how = f"down from {usual:.4g} in the seven days before"
        else:
            return None
        of = "".join(f" for {name}" for name in (self.model, self.prompt_version) if name)
        return f"{self.metric}{of} is {value:.4g} over {metrics.runs:,} runs, {how}."


class Alerts:
    """One agent's alerts. Each stays open until someone dismisses it, and is then quiet for its `hours`."""

    def __init__(self, alerts: Sequence[Alert], store: Store, clock: Clock, channel: str | None) -> None:
        if not (isinstance(alerts, list | tuple) and all(isinstance(alert, Alert) for alert in alerts)):
            raise ConfigError(f"alerts takes a list of lw.Alert, not {alerts!r:.80}.")
        self._alerts, self._store, self._clock, self._channel = alerts, store, clock, channel
        self._next_check = 0.0

    def is_due(self) -> bool:
        return bool(self._alerts) and self._clock.now() >= self._next_check

    def check(self) -> list[Item]:
        """Returns the items that it has opened."""
        now = self._clock.now()
        self._next_check = now + _CHECK_SECONDS
        breaches = [(alert, reason) for alert in self._alerts if (reason := self._breach(alert, now))]
        log, opened = Log(self._store, SESSION, self._clock), []
        if not (breaches and log.try_acquire()):
            return []
        try:
            log.refresh()
            for mail in log.mail():
                log.take(mail)
            for alert, reason in breaches:
                name = digest(self._channel, repr(alert))[:8]
                if not self._is_known(name, now - alert.hours * HOUR):
                    opened.append(Item(name + new_item_id()[:8], "alert", SESSION, reason, now, queue="alerts"))
                    log.add(Opened(opened[-1], self._channel))
            log.commit()
        finally:
            log.release()
        return opened

    def _breach(self, alert: Alert, now: float) -> str | None:
        recent = stats(self._store, now - alert.hours * HOUR, now + 1, alert.model, alert.prompt_version)
        before = None
        if alert.rise is not None or alert.fall is not None:  # of every version, since a new one has no past
            before = stats(self._store, recent.since - _BASELINE_HOURS * HOUR, recent.since, alert.model).total
        return alert.breach(recent.total, before)

    def _is_known(self, name: str, since: float) -> bool:
        sql = "SELECT 1 FROM inbox WHERE session = ? AND SUBSTR(id, 1, 8) = ? AND (state = 'open' OR decided_at > ?)"
        return bool(self._store.db.run(sql, (SESSION, name, since)))

"""Plays the model's part of a recording, and measures the requests that it receives.

Everything is read on the simulator's side of the wire, so nothing rests on what the runtime says about itself.
"""

from longwatch.audit.bill import PlainLoop, Tariff
from longwatch.audit.needs import needed_values
from longwatch.audit.pauses import draw_pauses
from longwatch.audit.recordings import Recording
from longwatch.audit.report import Miss, SessionReport
from longwatch.testing import Reply, Request, say
from longwatch.testing.simulator.summaries import stand_in

_MISSES_KEPT = 10


class Meter:
    def __init__(self, recording: Recording, tariff: Tariff, person_seconds: float = 0) -> None:
        self._report = SessionReport(id=recording.id, recorded_steps=len(recording.steps))
        self._steps = recording.steps
        self._needed = needed_values(recording)
        self._pauses = dict(enumerate(draw_pauses(recording, person_seconds)))
        self._tariff = tariff
        self._plain = PlainLoop(tariff, recording.system, recording.tools)
        # A request is billed only after its script has answered.
        self._unbilled: Request | None = None

    def answer(self, request: Request) -> Reply:
        if not self._admit(request):
            return say("The recording ends here.")
        return Reply(self._steps[self._report.steps].reply)

    def summarize(self, request: Request) -> Reply:
        self._admit(request)
        return stand_in(request)

    def pause(self) -> float:
        """The seconds to let pass before the next step. Asked again for the same step, it is 0."""
        seconds = self._pauses.pop(self.read().steps, 0.0)
        self._plain.pause(seconds)
        return seconds

    def read(self) -> SessionReport:
        """The figures so far. Call it only while no request is in flight."""
        if request := self._unbilled:
            self._unbilled = None
            self._charge(request)
        return self._report

    def _admit(self, request: Request) -> bool:
        # A recording that ends on a tool call makes the agent ask once more. The plain loop is not billed for that.
        if self.read().steps == len(self._steps):
            return False
        self._unbilled = request
        return True

    def _charge(self, request: Request) -> None:
        report = self._report
        report.peak_tokens = max(report.peak_tokens, request.tokens)
        if request.kind == "summary":
            report.summaries_usd += self._tariff.request_usd(request)
            return
        report.steps_usd += self._tariff.request_usd(request)
        reply_tokens = request.billed["output"]
        if reply_tokens >= request.body["max_tokens"]:
            return  # The reply was cut off, so the step is paid for and has to be played again.

        # The reply's size includes the simulator's thinking, which the plain loop would have to send back too.
        self._plain.step(self._steps[report.steps].prompt, reply_tokens)
        report.plain_usd, report.plain_peak_tokens = self._plain.cost_usd, self._plain.peak_tokens
        needed = self._needed[report.steps]
        missed = [value for value in needed if value not in request.text]
        report.steps += 1
        report.windows.append(request.tokens)
        report.needed += len(needed)
        report.missed += len(missed)
        if missed:
            report.lookups += 1
            report.lookups_usd += self._tariff.lookup_usd(request.tokens)
            report.misses += [Miss(report.steps, value) for value in missed[: _MISSES_KEPT - len(report.misses)]]

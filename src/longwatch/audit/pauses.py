"""Seeded waits before each step, since recordings keep no times and a real cache expires."""

import math
import random

from longwatch.audit.messages import of_type
from longwatch.audit.recordings import Recording

_TOOL_SECONDS = 3.0
# Log-normal spreads. About 1 tool call in 100 outlasts five minutes, as does 1 person in 7 whose median is a minute.
_PERSON_SPREAD, _TOOL_SPREAD = 1.5, 2.0


def draw_pauses(recording: Recording, person_seconds: float) -> list[float]:
    """`person_seconds` is the median wait for a user's message. With 0, no time passes at all."""
    if not person_seconds:
        return [0.0] * len(recording.steps)
    chance = random.Random(recording.id)
    return [
        chance.lognormvariate(math.log(_TOOL_SECONDS), _TOOL_SPREAD)
        if of_type("tool_result", step.prompt)
        else chance.lognormvariate(math.log(person_seconds), _PERSON_SPREAD)
        for step in recording.steps
    ]

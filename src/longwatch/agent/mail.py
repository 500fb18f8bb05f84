"""Take in what others have left for a session."""

from collections.abc import Callable

from longwatch.actions import decisions
from longwatch.actions.record import Recorder
from longwatch.context.oversight import spoken
from longwatch.engine.fit import state_facts
from longwatch.journal.events import Received


def take_mail(record: Recorder, start_turn: bool, is_urgent: Callable[[str], bool] | None) -> None:
    """Everything but inputs; then steering and, if a turn may start, one input.

    A request for a person does not wait for its turn, and brings the inputs before it along.
    """
    log = record.log
    mail = log.mail()
    inputs = [(item, item.event) for item in mail if isinstance(item.event, Received)]
    urgent = is_urgent is not None and any(is_urgent(spoken(event.content)) for _, event in inputs)
    for item in mail:
        if not isinstance(item.event, Received):
            decisions.take(record, item)
    for item, event in inputs:
        if event.steering or start_turn or urgent:
            state_facts(log, record.limits)  # so that the facts open the conversation, and the user has the last word
            log.take(item)
            start_turn = start_turn and event.steering

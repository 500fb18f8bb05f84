"""Take in what others have left for a session."""

from collections.abc import Callable

from longwatch.actions import decisions
from longwatch.actions.record import Recorder
from longwatch.context.oversight import spoken
from longwatch.engine.fit import state_facts
from longwatch.errors import WriterReplaced
from longwatch.journal.events import Decided, EscalationAsked, Received
from longwatch.journal.store import Mail

IsUrgent = Callable[[str], bool] | None


def take_mail(record: Recorder, start_turn: bool, is_urgent: IsUrgent) -> None:
    """Everything but inputs; then steering and, if a turn may start, one input.

    A request for a person does not wait for its turn, and brings the inputs before it along.
    """
    log = record.log
    if not (mail := log.mail()):
        return
    take_all_but_inputs(record, mail)
    inputs = [(item, item.event) for item in mail if isinstance(item.event, Received)]
    urgent = 0
    if is_urgent and not (start_turn and len(inputs) == 1):
        urgent = next((n for n, (_, event) in enumerate(inputs, 1) if is_urgent(spoken(event.content))), 0)
    passed_over = False
    for item, event in inputs[: urgent or None]:
        # With no turn to join, steering would open one ahead of an earlier message.
        if urgent or start_turn or (event.steering and (log.state.turn.running or not passed_over)):
            state_facts(log, record.limits)  # so that the facts open the conversation, and the user has the last word
            log.take(item)
            start_turn = start_turn and event.steering
        else:
            passed_over = True


def take_all_but_inputs(record: Recorder, mail: list[Mail]) -> None:
    """Escalations come in one at a time, since the state holds one and a later notice must not replace a halt."""
    log, seen = record.log, record.log.state.oversight
    # After a pause, a decision may be about an item that the next writer has opened.
    if log.lease and any(isinstance(event, Decided) for _, event in mail) and not log.still_holds(log.lease):
        raise WriterReplaced(f"Another writer has taken session {log.session_id!r}; nothing more was written.")
    for item in mail:
        if not (isinstance(item.event, Received) or (isinstance(item.event, EscalationAsked) and seen.asked)):
            decisions.take(record, item)


def ends_turn(mail: list[Mail], is_urgent: IsUrgent) -> bool:
    """Whether any of this mail takes the conversation from the agent."""
    return any(
        (isinstance(event, EscalationAsked) and event.form != "notify")
        or (isinstance(event, Received) and is_urgent and is_urgent(spoken(event.content)))
        for _, event in mail
    )

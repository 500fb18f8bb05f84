"""One budget for a session and all its subagents. Each call reserves its worst case first."""

from longwatch.engine.effects import Flow, Sleep
from longwatch.engine.log import Log
from longwatch.engine.setup import Budget, Stopped
from longwatch.journal import tree
from longwatch.journal.events import Spend
from longwatch.model.table import Spec


def reserve(
    log: Log, budget: Budget, spec: Spec, prompt_tokens: int, ttl: str | None, wanted: int, thinking: int = 0
) -> Flow[int]:
    """The `max_tokens` that the call may have. Raises Stopped if no call fits."""
    if budget.tokens is None and budget.usd is None:
        return wanted
    store = log.store
    while True:
        log.commit()
        with store.db.transaction(lock=f"tree {log.root}"):
            spent, held, holders = tree.others(store, log.root, log.session_id)
            spent += log.state.spend
            alone = budget.output_allowed(spent, spec, prompt_tokens, ttl, wanted, thinking)
            try:
                allowed = budget.output_allowed(spent + held, spec, prompt_tokens, ttl, wanted, thinking)
            except Stopped:
                if not tree.any_running(store, holders):  # their calls died unrecorded, but were billed
                    raise
                allowed = 0
            # A sibling's worst case is mostly given back, so it is waited for, not squeezed in beside.
            if allowed == alone or (allowed and not tree.any_running(store, holders)):
                worst = Spend(output=allowed, **{_PRICED_AS[ttl]: prompt_tokens})
                tree.hold(store, log.session_id, worst.tokens, spec.prices.usd(worst) if spec.prices else 0.0)
                return allowed
        yield Sleep(0.02, real=True)


_PRICED_AS = {None: "input", "5m": "cache_write", "1h": "cache_write_1h"}

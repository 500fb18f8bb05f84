"""Longwatch keeps long-running Claude agents cheap, exact and safe."""

import importlib
from typing import TYPE_CHECKING

# Names load on first use, because importing the SDK takes longer than most commands do.
_HOMES = {
    "actions.calls": ["ToolCalled", "ToolReturned"],
    "actions.handle": ["PinnedFact"],
    "actions.notices": ["Webhook"],
    "agent.agent": ["Agent"],
    "agent.degraded": ["Degraded"],
    "agent.outcome": ["Outcome"],
    "agent.session": ["Session"],
    "batch.inputs": ["Document"],
    "batch.job": ["Extraction"],
    "context.media": ["image", "pdf"],
    "context.settings": ["Context"],
    "engine.catalog": ["MovingAliasWarning"],
    "engine.effects": ["Discarded"],
    "errors": [
        "ConfigError",
        "DecisionError",
        "InputError",
        "JobStopped",
        "LongwatchError",
        "StoreDamaged",
        "StoreError",
        "UnknownSession",
        "WriterReplaced",
    ],
    "escalation.decision": ["Decision", "Situation", "decide"],
    "escalation.detector": ["asks_for_human"],
    "escalation.prompt": ["escalation_prompt"],
    "escalation.settings": ["Escalation", "Screen"],
    "guards.decorator": ["tool"],
    "guards.errors": ["ApprovalNeeded", "HandedOff", "NeedsPerson", "NoSession", "OutcomeUnknown"],
    "guards.session": ["OpenSession", "open_session"],
    "journal.events": ["Actor", "Clause", "Failure", "Handoff", "Item"],
    "journal.inbox": ["Inbox"],
    "journal.retention": ["prune"],
    "journal.store": ["Store"],
    "middleware.middleware": ["Middleware"],
    "model.prices": ["Prices"],
    "model.retry": ["Retry"],
    "model.stream": ["TextDelta", "ThinkingDelta"],
    "model.table": ["Model"],
    "research.brief": ["Brief"],
    "research.findings": ["Findings"],
    "research.layout": ["combine"],
    "research.mcp": ["Mcp"],
    "research.memory": ["Memory"],
    "research.report": ["Report"],
    "research.subagent": ["Subagent"],
    "tools.errors": ["ToolError"],
    "tools.gates": ["Ask"],
    "tools.identity": ["Identity"],
    "tools.limits": ["Limit"],
    "tools.sources": ["Source"],
    "tools.tool": ["Call", "Tool"],
    "traces.alerts": ["Alert"],
    "traces.stats": ["stats"],
    "traces.trace": ["Trace"],
    "traces.verdicts": ["give_verdict"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)

if TYPE_CHECKING:
    from longwatch.actions.calls import ToolCalled as ToolCalled
    from longwatch.actions.calls import ToolReturned as ToolReturned
    from longwatch.actions.handle import PinnedFact as PinnedFact
    from longwatch.actions.notices import Webhook as Webhook
    from longwatch.agent.agent import Agent as Agent
    from longwatch.agent.degraded import Degraded as Degraded
    from longwatch.agent.outcome import Outcome as Outcome
    from longwatch.agent.session import Session as Session
    from longwatch.batch.inputs import Document as Document
    from longwatch.batch.job import Extraction as Extraction
    from longwatch.context.media import image as image
    from longwatch.context.media import pdf as pdf
    from longwatch.context.settings import Context as Context
    from longwatch.engine.catalog import MovingAliasWarning as MovingAliasWarning
    from longwatch.engine.effects import Discarded as Discarded
    from longwatch.errors import ConfigError as ConfigError
    from longwatch.errors import DecisionError as DecisionError
    from longwatch.errors import InputError as InputError
    from longwatch.errors import JobStopped as JobStopped
    from longwatch.errors import LongwatchError as LongwatchError
    from longwatch.errors import StoreDamaged as StoreDamaged
    from longwatch.errors import StoreError as StoreError
    from longwatch.errors import UnknownSession as UnknownSession
    from longwatch.errors import WriterReplaced as WriterReplaced
    from longwatch.escalation.decision import Decision as Decision
    from longwatch.escalation.decision import Situation as Situation
    from longwatch.escalation.decision import decide as decide
    from longwatch.escalation.detector import asks_for_human as asks_for_human
    from longwatch.escalation.prompt import escalation_prompt as escalation_prompt
    from longwatch.escalation.settings import Escalation as Escalation
    from longwatch.escalation.settings import Screen as Screen
    from longwatch.guards.decorator import tool as tool
    from longwatch.guards.errors import ApprovalNeeded as ApprovalNeeded
    from longwatch.guards.errors import HandedOff as HandedOff
    from longwatch.guards.errors import NeedsPerson as NeedsPerson
    from longwatch.guards.errors import NoSession as NoSession
    from longwatch.guards.errors import OutcomeUnknown as OutcomeUnknown
    from longwatch.guards.session import OpenSession as OpenSession
    from longwatch.guards.session import open_session as open_session
    from longwatch.journal.events import Actor as Actor
    from longwatch.journal.events import Clause as Clause
    from longwatch.journal.events import Failure as Failure
    from longwatch.journal.events import Handoff as Handoff
    from longwatch.journal.events import Item as Item
    from longwatch.journal.inbox import Inbox as Inbox
    from longwatch.journal.retention import prune as prune
    from longwatch.journal.store import Store as Store
    from longwatch.middleware.middleware import Middleware as Middleware
    from longwatch.model.prices import Prices as Prices
    from longwatch.model.retry import Retry as Retry
    from longwatch.model.stream import TextDelta as TextDelta
    from longwatch.model.stream import ThinkingDelta as ThinkingDelta
    from longwatch.model.table import Model as Model
    from longwatch.research.brief import Brief as Brief
    from longwatch.research.findings import Findings as Findings
    from longwatch.research.layout import combine as combine
    from longwatch.research.mcp import Mcp as Mcp
    from longwatch.research.memory import Memory as Memory
    from longwatch.research.report import Report as Report
    from longwatch.research.subagent import Subagent as Subagent
    from longwatch.tools.errors import ToolError as ToolError
    from longwatch.tools.gates import Ask as Ask
    from longwatch.tools.identity import Identity as Identity
    from longwatch.tools.limits import Limit as Limit
    from longwatch.tools.sources import Source as Source
    from longwatch.tools.tool import Call as Call
    from longwatch.tools.tool import Tool as Tool
    from longwatch.traces.alerts import Alert as Alert
    from longwatch.traces.stats import stats as stats
    from longwatch.traces.trace import Trace as Trace
    from longwatch.traces.verdicts import give_verdict as give_verdict
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"longwatch.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'longwatch' has no attribute {name!r}")

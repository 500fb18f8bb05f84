"""Everything that can happen in a session. These shapes are the stored format.

Text that the runtime sends to the model is stored as it was sent, never re-rendered, so that a new release
cannot change the bytes of an old conversation. New fields need defaults; anything else needs a migration.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct

from longwatch.errors import ConfigError

Block = dict[str, Any]
"""A content block in the API's own shape. Unknown types and fields are kept."""

Status = Literal["answered", "waiting", "handed_off", "failed"]


class Value(Struct, omit_defaults=True):
    pass


class Spend(Value):
    """Tokens by price class. `usd` is None when a model had no known price."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    usd: float | None = 0.0

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cache_write_1h + other.cache_write_1h,
            self.output + other.output,
            None if self.usd is None or other.usd is None else round(self.usd + other.usd, 10),
        )


class Shape(Value):
    """What one request added to the session's state. With the events before it, this gives its exact bytes."""

    model: str
    max_tokens: int
    markers: list[tuple[int, int]] = []  # (message, block)
    ttl: Literal["5m", "1h"] | None = "5m"  # None: no caching
    overrides: dict[str, Any] = {}  # replace the configured options; None removes one
    stale_tokens: int = 0  # what a fold would have saved on this request
    stream: bool = False


class Fact(Value):
    entity: str  # "" for the session itself
    name: str
    json: str
    type: str
    source: str  # "code", "model" or "tool:<name>"
    at: float


class Failure(Value):
    """Why a run stopped without an answer. `reason` is stable; `message` is for people."""

    reason: str
    message: str
    retry_at: float | None = None


Trigger = Literal["explicit_request", "policy_gap", "no_progress"]
Ruling = Literal["covers", "forbids", "silent"]
Urgency = Literal["low", "normal", "high"]
Form = Literal["hand_off", "notify", "halt"]
Verdict = Literal["approved", "denied", "expired", "done", "not_done", "handed_back", "dismissed"]


class Actor(Value):
    """Whom your application has authenticated. The model has no say in it."""

    id: str
    scopes: Sequence[str] = ()
    customer: str | None = None  # the customer that they are, or act for


class Clause(Value):
    """A piece of policy, and what it says about the request that it was looked up for."""

    id: str
    text: str
    ruling: Ruling

    def __post_init__(self) -> None:
        # Anything else would be stored, and then refused each time the session was read.
        if not (isinstance(self.id, str) and isinstance(self.text, str) and self.ruling in get_args(Ruling)):
            raise ConfigError(f"A Clause takes an id and a text, both strings, and a ruling from {get_args(Ruling)}.")


class Amount(Value):
    name: str
    value: str
    currency: str | None  # None when nothing in the session names one
    source: str


class Action(Value):
    tool: str
    arguments: str
    outcome: str


class Handoff(Value):
    """All that a person needs to take over. Code fills it from the journal; the model may add to the narrative."""

    trigger: Trigger
    form: Form
    enforced_by: str
    root_cause: str
    summary: str
    recommended_action: str
    customer: str | None
    verified_by: str | None  # None: the customer is not verified
    identifiers: list[str]
    amounts: list[Amount]
    actions: list[Action]
    errors: list[str]
    blocked_by: str | None
    trigger_phrase: str | None
    narrative_by: Literal["code", "model"]


class Item(Value):
    """Something for a person to decide."""

    id: str
    kind: Literal["approval", "unknown_effect", "handoff", "alert"]
    session_id: str
    reason: str
    created_at: float
    deadline: float | None = None
    urgency: Urgency = "normal"
    queue: str = "default"
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    amounts: list[Amount] = []
    gates: list[str] = []  # what an approval waives, and nothing else
    call_id: str | None = None
    fingerprint: str | None = None  # of the tool's schema when the call was held
    actor: Actor | None = None
    customer: str | None = None  # who was verified when the call was made
    effect_id: str | None = None
    match: str | None = None
    handoff: Handoff | None = None
    # The inbox fills these in.
    state: Verdict | Literal["open"] = "open"
    claimed_by: str | None = None
    decided_by: str | None = None
    decided_at: float | None = None
    resolution: str | None = None
    precedent: bool = False


class SourceRecord(Value):
    id: str
    address: str
    method: str
    hash: str  # SHA-256 of the text, or of the whole file when there is a `path`
    retrieved_at: float
    title: str = ""
    published: str | None = None
    page: int | None = None
    lines: tuple[int, int] | None = None
    path: str | None = None


class Support(Value):
    source: SourceRecord
    excerpt: str
    location: str | None = None  # of the excerpt


class Finding(Value):
    id: str
    claim: str
    support: list[Support] = []  # each checked by code against the stored source
    problem: str | None = None  # why it is unsupported
    date: str | None = None
    relevance: str = "medium"
    quantity: str | None = None
    value: str | None = None
    period: str | None = None
    based_on: list[str] = []


class Citation(Value):
    """One of the API's citations, with its index replaced by the event that holds the document."""

    claim: str
    excerpt: str
    source_id: str | None = None  # of a search result
    seq: int = 0
    nth: int = 0  # among that event's documents
    page: int | None = None


class Event(Struct, omit_defaults=True, tag_field="kind"):
    pass


class Configured(Event, tag="configured"):
    system: list[Block]
    tools: list[Block]
    options: dict[str, Any] = {}
    betas: list[str] = []
    prompt_version: str | None = None


class Received(Event, tag="received"):
    content: list[Block]
    input_id: str  # "" when it comes from the history of the middleware's caller
    priority: int = 2
    steering: bool = False  # joins the running turn instead of starting one
    tool_choice: dict[str, Any] | None = None
    actor: Actor | None = None


class Resumed(Event, tag="resumed"):
    pass


class Pinned(Event, tag="pinned"):
    facts: list[Fact]


class Unpinned(Event, tag="unpinned"):
    keys: list[tuple[str, str]]  # (entity, name)
    reason: Literal["asked", "full"] = "asked"


class Told(Event, tag="told"):
    """The runtime's own words, appended as user content."""

    topic: str
    text: str


class Counted(Event, tag="counted"):
    """The API's own count of the request as it stands."""

    model: str
    tokens: int


class Replied(Event, tag="replied"):
    content: list[Block]
    stop_reason: str
    model: str  # the id that answered, which may differ from the one asked for
    request: Shape
    spend: Spend
    context_tokens: int  # 0 when the usage does not show it
    seconds: float
    message_id: str = ""
    fate: Literal["kept", "paused", "discarded"] = "kept"
    stop_details: dict[str, Any] | None = None
    container: str | None = None


class AttemptFailed(Event, tag="attempt_failed"):
    model: str
    reason: str
    message: str
    status: int | None = None
    request_id: str | None = None
    spend: Spend | None = None  # a stream that broke was still billed


class CacheMissed(Event, tag="cache_missed"):
    cause: str
    detail: str
    tokens: int
    usd: float | None


class ToolStarted(Event, tag="tool_started"):
    """The intent to run a tool that has effects. Without a `ToolFinished`, it may have run."""

    call_id: str
    match: str  # with `effect_id`, its row in the ledger
    effect_id: str
    keyed: bool = False


class ToolFinished(Event, tag="tool_finished"):
    call_id: str
    name: str
    content: str | list[Block]  # as the model sees it
    original: str | list[Block] | None = None  # only when it differs
    error: str | None = None  # the category
    effect: Literal["done", "unknown"] | None = None
    fields: dict[str, Any] = {}  # more for the tool_result block, from a caller's history
    succeeded: bool = False  # counts as a prerequisite
    priority: int = 3
    seconds: float = 0.0


class Gated(Event, tag="gated"):
    """A gate kept a call from running."""

    call_id: str
    name: str
    verdict: Literal["denied", "held", "repeat", "handoff"]
    gates: list[str]
    reason: str


class ToolRetried(Event, tag="tool_retried"):
    call_id: str
    message: str
    may_have_run: bool = False


class Recovered(Event, tag="recovered"):
    """A later run found a call's intent with no outcome: the run that made it had died, or been cancelled."""

    call_id: str


class Identified(Event, tag="identified"):
    customer: str | None  # None: several matched
    how: str
    field: str | None = None  # under which tools name a customer


class ClausesFound(Event, tag="clauses_found"):
    clauses: list[Clause]


class Opened(Event, tag="opened"):
    """An item entered the inbox, or replaces the one with its id."""

    item: Item
    channel: str | None = None  # the agent whose notifier is to be told


class Decided(Event, tag="decided"):
    item_id: str
    verdict: Verdict
    by: str
    note: str = ""
    arguments: dict[str, Any] | None = None  # as the approver edited them
    result: str | None = None  # of an effect that turned out to have happened
    precedent: bool = False


class PersonSaid(Event, tag="person_said"):
    """What the person who holds the conversation wrote to the customer."""

    item_id: str
    by: str
    text: str


class EscalationAsked(Event, tag="escalation_asked"):
    reason: str
    trigger: Trigger
    form: Form
    enforced_by: str = "code"


class Consulted(Event, tag="consulted"):
    """A model call outside the conversation."""

    purpose: str
    model: str
    error: str | None = None
    spend: Spend | None = None


class Called(Event, tag="called"):
    """Someone else's loop called a guarded tool. With an approved item's id, the call uses up that approval."""

    call_id: str
    name: str
    arguments: dict[str, Any]
    actor: Actor | None = None


class Imported(Event, tag="imported"):
    """A reply from a caller's history that this session did not get, or that the caller has changed."""

    content: list[Block]
    replaces: bool = False  # the session's last reply
    unfinished: bool = False  # the model is to go on from it


class Instructed(Event, tag="instructed"):
    """A caller's system message, in the middle of its conversation."""

    message: dict[str, Any]


class Branched(Event, tag="branched"):
    """The events before this one are a copy of another session's, and were paid for there."""

    session_id: str
    seq: int


class ThreadLost(Event, tag="thread_lost"):
    """The server no longer holds the conversation, so the next request sends all of it."""


class Delegated(Event, tag="delegated"):
    """This session is a subagent's. It starts with what its parent's gates knew."""

    parent: str
    root: str
    subagent: str
    customer: str | None = None
    verified_by: str | None = None
    succeeded: list[str] = []
    ruling: Clause | None = None


class Sourced(Event, tag="sourced"):
    """The records of the sources in a call's result, which holds their text."""

    call_id: str
    sources: list[SourceRecord]


class Cited(Event, tag="cited"):
    citations: list[Citation]


class Found(Event, tag="found"):
    findings: list[Finding]


class Folded(Event, tag="folded"):
    """Old exchanges left the window. This is also the fold's receipt."""

    reason: str
    method: Literal["compaction", "summary", "carry_over", "none"]
    cut: int  # how many messages left
    left: tuple[int, int]  # the first and last event among them
    carry: list[Block | int]  # a number stands for the content of the input stored under it
    tokens_before: int
    tokens_after: int
    block: Block | None = None  # the server's summary
    summary: str = ""  # ours
    keeps_thinking: bool = False
    carried: list[int] = []  # events whose words the carry-over repeats
    spend: Spend | None = None

    @property
    def cost_usd(self) -> float | None:
        return self.spend.usd if self.spend else 0.0


class SummaryFailed(Event, tag="summary_failed"):
    message: str
    spend: Spend | None = None


class MediaDropped(Event, tag="media_dropped"):
    """The images and documents of these events were replaced by references."""

    seqs: list[int]
    reason: str


class BlockWithdrawn(Event, tag="block_withdrawn"):
    """A block that the API refused was replaced by a reference, or it would fail every later request too."""

    message: int
    block: int
    reason: str


class ThinkingDropped(Event, tag="thinking_dropped"):
    reason: str
    even_open_turn: bool = False


class Ended(Event, tag="ended"):
    status: Status
    error: Failure | None = None
    degraded_text: str | None = None
    partial: str | None = None
    notice: str | None = None  # what the customer is told of a handoff


def all_kinds() -> list[type[Event]]:
    return Event.__subclasses__()


class Record(NamedTuple):
    seq: int  # from 1, without gaps
    at: float
    event: Event

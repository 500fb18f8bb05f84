"""Everything that can happen in a session. These shapes are the stored format.

Text that the runtime sends to the model is stored as it was sent, never re-rendered, so that a new release
cannot change the bytes of an old conversation. New fields need defaults; anything else needs a migration.
"""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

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
    input_id: str
    priority: int = 2
    steering: bool = False  # joins the running turn instead of starting one
    tool_choice: dict[str, Any] | None = None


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


class ToolFinished(Event, tag="tool_finished"):
    call_id: str
    name: str
    content: str | list[Block]  # as the model sees it
    original: str | list[Block] | None = None  # only when it differs
    error: str | None = None  # the category
    effect: Literal["done", "unknown"] | None = None
    priority: int = 3
    seconds: float = 0.0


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


def all_kinds() -> list[type[Event]]:
    return Event.__subclasses__()


class Record(NamedTuple):
    seq: int  # from 1, without gaps
    at: float
    event: Event

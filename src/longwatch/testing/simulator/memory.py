"""What the simulator remembers of its own replies, in order to judge later requests."""

from dataclasses import dataclass, field
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_KEPT = 4096


class Recent(dict[K, V]):
    """Forgets its oldest entries, so that a session of any length runs in bounded memory."""

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > _KEPT:
            del self[next(iter(self))]


@dataclass
class Memory:
    trust_signatures: bool
    # The `meaning` of blocks that a script or recording supplied already signed.
    vouched: set[int] = field(default_factory=set)
    # Call id: how many thinking blocks its turn had.
    thoughts: Recent[str, int] = field(default_factory=Recent)
    # The `meaning` of the last block of each paused reply.
    paused: Recent[int, None] = field(default_factory=Recent)
    # Resumption token: the head and chain that it continues, and when it expires.
    tokens: Recent[str, tuple[int, int, float]] = field(default_factory=Recent)

    def trusts(self, meaning: int) -> bool:
        return self.trust_signatures or meaning in self.vouched

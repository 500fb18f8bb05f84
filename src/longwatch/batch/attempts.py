"""One item's next request, and where its result takes it: retry with the error, then the fallback, then review."""

from dataclasses import dataclass
from typing import Any

import msgspec

from longwatch.batch.form import Form, Rejected
from longwatch.batch.inputs import content_of
from longwatch.batch.items import Item, State
from longwatch.model.faults import Fault
from longwatch.model.table import Spec
from longwatch.text import clean, inert, shorten, to_json

MOST_RESENDS = 5


@dataclass
class Attempts:
    form: Form
    specs: list[Spec]  # the main model, then its fallbacks
    instructions: str
    retries: int
    max_tokens: int

    def __post_init__(self) -> None:
        self._shared = {spec.id: msgspec.json.encode(self._settings(spec)) for spec in self.specs}

    def _settings(self, spec: Spec) -> dict[str, Any]:
        ours = self.form.settings(self.instructions, spec.structured_output)
        if "output_config" in ours:
            ours["output_config"] = {**spec.options.get("output_config", {}), **ours["output_config"]}
        return {"model": spec.id, **spec.options, **ours}

    def spec(self, item: Item) -> Spec:
        """The main model has the first attempt and the retries. Each fallback has one."""
        return self.specs[min(len(self.specs) - 1, max(0, item.attempts - self.retries))]

    def request(self, item: Item) -> bytes:
        """Raises InputError for a document that cannot be sent."""
        spec, ask = self.spec(item), "Extract the record."
        if item.attempts and item.error:
            ask += f" An earlier attempt was rejected. {inert(item.error)}"
        content = [*content_of(item.text, item.path), {"type": "text", "text": ask}]
        own = {
            "max_tokens": min(spec.max_output, self.max_tokens * 2**item.cut_offs),
            "messages": [{"role": "user", "content": content}],
        }
        return self._shared[spec.id][:-1] + b"," + msgspec.json.encode(own)[1:]

    def answered(self, item: Item, message: dict[str, Any]) -> Item:
        item = item._replace(submission=None, model=clean(str(message.get("model"))))
        try:
            return item._replace(state="valid", answer=to_json(self.form.read(message)), error=None)
        except Rejected as rejected:
            item = item._replace(cut_offs=item.cut_offs + (message.get("stop_reason") == "max_tokens"))
            return self.rejected(item, str(rejected), hopeless=message.get("stop_reason") == "refusal")

    def rejected(self, item: Item, error: str, hopeless: bool) -> Item:
        """`hopeless`: the same model would do the same again."""
        attempts = max(item.attempts, self.retries if hopeless else 0) + 1
        state: State = "queued" if attempts < self.retries + len(self.specs) else "review"
        return item._replace(
            state=state, submission=None, attempts=attempts, resends=0, error=shorten(clean(error), 2_000)
        )

    def failed(self, item: Item, fault: Fault) -> Item:
        if fault.transient:
            return self.unanswered(item, fault.message)
        return self.rejected(item, f"The API refused it: {fault.message}", hopeless=True)

    def unanswered(self, item: Item, why: str) -> Item:
        """Expired, or failed on the server. That is no fault of the item's, but it is bounded too."""
        if item.resends + 1 >= MOST_RESENDS:
            return self.rejected(item, f"It got no answer {MOST_RESENDS} times: {why}", hopeless=True)
        return item._replace(state="queued", submission=None, resends=item.resends + 1)

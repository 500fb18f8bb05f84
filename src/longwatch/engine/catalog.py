"""The models that one agent uses, with what has been learned about them."""

import logging
import warnings
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import anthropic

from longwatch.engine.effects import Flow
from longwatch.journal.events import Spend
from longwatch.model import table
from longwatch.model.faults import CALL_ERRORS, classify
from longwatch.model.prices import Prices, bill
from longwatch.model.table import Model, Spec
from longwatch.model.transport import Http, Platform

logger = logging.getLogger("longwatch")


class MovingAliasWarning(UserWarning):
    """The model id can come to mean another model without any change to your code."""


def _warn_of_alias(model_id: str) -> None:
    message = (
        f"{model_id} is an alias that can move to another model. Use a dated id; the journal has the one that answered."
    )
    warnings.warn(message, MovingAliasWarning, stacklevel=5)


def _describe(model_id: str) -> Flow[dict[str, Any]]:
    """The Models API's entry. llama.cpp has no page for one model, but its list gives the window."""
    entry = Http(f"/v1/models/{quote(model_id, safe='')}", silence_seconds=20)
    try:
        yield entry
    except anthropic.NotFoundError:
        listing = Http("/v1/models", silence_seconds=20)
        yield listing
        return {"max_input_tokens": table.listed_window(listing.result, model_id)}
    return entry.result if isinstance(entry.result, dict) else {}


class Catalog:
    def __init__(self, models: list[Model], platform: Platform) -> None:
        self.models = {model.id: model for model in models}
        self.main = models[0].id
        self.platform = platform
        self.cannot_count: set[str] = set()
        self.cannot_compact: set[str] = set()
        self._specs: dict[str, Spec] = {}
        for model in models:
            if table.is_alias(model.id):
                _warn_of_alias(model.id)
            if known := table.from_table(model.id):
                self._settle(model, known)

    def _settle(self, model: Model, spec: Spec) -> Spec:
        spec = replace(spec, compaction=spec.compaction and self.platform.compaction)
        self._specs[model.id] = table.with_overrides(replace(spec, prices=table.prices_for(model.id)), model)
        return self._specs[model.id]

    def known(self, model_id: str) -> Spec | None:
        return self._specs.get(model_id)

    def spec(self, model_id: str) -> Flow[Spec]:
        if known := self.known(model_id):
            return known
        model = self.models[model_id]
        info: dict[str, Any] = {}
        try:
            if not model.window and self.platform.models_api:
                info = yield from _describe(model_id)
        except CALL_ERRORS as error:
            if classify(error, 0).transient:  # ask again on the next step
                spec = self._settle(model, Spec())
                del self._specs[model_id]
                return spec
        if info.get("id", model_id) != model_id and not table.is_alias(model_id):
            _warn_of_alias(model_id)
        if not (model.window or info.get("max_input_tokens")):
            logger.warning(
                "No limits are known for %s, so its window is a guess. Give lw.Model(id, window=...).", model_id
            )
        return self._settle(model, table.from_models_api(info))

    def learn(self, model_id: str, **changes: Any) -> None:
        """What the API has shown about a model outranks the table."""
        if known := self.known(model_id):
            self._specs[model_id] = replace(known, **changes)

    def bill(self, spec: Spec, message: dict[str, Any]) -> Spend:
        usage = message.get("usage") or {}

        def prices_of(model_id: str | None) -> Prices | None:
            # Usage may name the model that was asked for without its cloud's prefix or its date.
            name = model_id if model_id and table.plain_id(model_id) != table.plain_id(spec.id) else spec.id
            if (own := self.models.get(name)) and own.prices:
                return own.prices
            # An alias or a cloud profile has no price of its own, but the model that answered may.
            answered, fast = model_id or str(message.get("model") or name), usage.get("speed") == "fast"
            return table.prices_for(name, fast) or table.prices_for(answered, fast)

        return bill(usage, prices_of)

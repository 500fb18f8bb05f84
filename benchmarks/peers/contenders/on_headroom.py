"""The plain loop, with headroom's `compress` before each call and without its ML model."""

from typing import Any

from headroom import compress  # type: ignore[import-not-found]

from peers.contenders import on_sdk
from peers.contenders.job import Backend, Job


class Agent(on_sdk.Agent):
    def __init__(self, variant: str, job: Job, backend: Backend) -> None:
        super().__init__(variant, job, backend)
        self._sent: list[Any] = []

    def prepare(self, messages: list[Any]) -> list[Any]:
        if self.variant == "whole":
            return list(compress(messages, model=self.job.model, kompress_model="disabled").messages)
        # It advises a caller with its own loop to freeze what the last request cached.
        frozen = len(self._sent)
        self._sent = compress(
            self._sent + messages[frozen:], model=self.job.model, kompress_model="disabled", frozen_message_count=frozen
        ).messages
        return self._sent

"""The simulator's lifetime, and SDK clients that point at it."""

from types import TracebackType
from typing import Any, Self

import anthropic

from .api import Api
from .server import Server

_DUMMY_KEY = "simulated-key"


class Simulator(Api):
    """A strict Messages API on a free loopback port, served inside a `with` block.

    An exception in a script fails its request with a 400, and is raised again when the block ends.
    """

    _server: Server | None = None

    def __enter__(self) -> Self:
        if self._server is not None:
            raise RuntimeError("This simulator is already serving.")
        self._closing.clear()
        self._server = Server(self._answer, self._closing)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None
        crashes, self._crashes = self._crashes, []
        # A script's failure is the likely cause of any error in the block, but must not hide an interrupt.
        if crashes and (error is None or isinstance(error, Exception)):
            raise crashes[0]

    @property
    def url(self) -> str:
        if self._server is None:
            raise RuntimeError("The simulator is not serving. Use it as `with Simulator(...) as sim:`.")
        return f"http://127.0.0.1:{self._server.port}"

    def client(self, **options: Any) -> anthropic.Anthropic:
        return anthropic.Anthropic(**self._options(options, api_key=_DUMMY_KEY))

    def async_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(**self._options(options, api_key=_DUMMY_KEY))

    def bedrock_client(self, **options: Any) -> anthropic.AnthropicBedrock:
        return anthropic.AnthropicBedrock(**self._options(options, api_key=_DUMMY_KEY, aws_region="us-east-1"))

    def vertex_client(self, **options: Any) -> anthropic.AnthropicVertex:
        return anthropic.AnthropicVertex(
            **self._options(options, access_token=_DUMMY_KEY, region="us-east5", project_id="simulated")
        )

    def _options(self, options: dict[str, Any], **credentials: str) -> dict[str, Any]:
        return {"base_url": self.url, **credentials, **options}

"""A caller's own loop, which knows nothing of Longwatch."""

import asyncio
import copy

import longwatch as lw
from longwatch.testing import call

MODEL = "claude-sonnet-5-6"
TOOLS = [{"name": "read", "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}}}]
WAYS = [f"{a}{b}{c}" for a in ("sync", "async") for b in ("", "-beta") for c in ("", "-stream")]
SMALL = lw.Context(ceiling_tokens=12_000, keep_steps=2, keep_tokens=2_000, index_tokens=500)


def read(page: int) -> str:
    """Read one page."""
    return f"Page {page} begins. " + "lorem ipsum " * (1_000 if page == 0 else 300) + f"The code is CODE-{page}-X."


def reader(pages):
    """Reads pages, recalls what was cut from the first, and answers with what it found."""
    turns = [call("read", page=n) for n in range(pages)]
    turns.insert(pages - 1, call("recall", query="CODE-0-X"))
    return [*turns, "Finished."]


def middleware(sim, **options):
    return lw.Middleware(clock=sim.clock, **options)


def recalled(sim):
    results = (result["content"] for request in sim.requests for result in request.tool_results)
    return [text for text in results if isinstance(text, str) and text.startswith(("[ref", "No match"))]


def summaries(sim):
    return [request for request in sim.requests if request.kind == "summary"]


def user(content):
    return {"role": "user", "content": content}


class Chat:
    def __init__(self, sim, layer=None, way="sync", client=None, **request):
        self.sim, self.layer, self.way = sim, layer or middleware(sim), way
        self.client = client or sim.client(middleware=[self.layer])
        self.request = {"model": MODEL, "max_tokens": 1_000, "tools": TOOLS} | request
        self.messages = []

    def fork(self, length=None):
        other = copy.copy(self)
        other.messages = self.messages[:length]
        return other

    def create(self, **changes):
        request = self.request | {"messages": self.messages} | changes
        if self.way.startswith("async"):
            return asyncio.run(self._acreate(request))
        api = (self.client.beta if "beta" in self.way else self.client).messages
        if "stream" not in self.way:
            return api.create(**request)
        with api.stream(**request) as stream:
            return stream.get_final_message()

    async def _acreate(self, request):
        async with self.sim.async_client(middleware=[self.layer]) as client:
            api = (client.beta if "beta" in self.way else client).messages
            if "stream" not in self.way:
                return await api.create(**request)
            async with api.stream(**request) as stream:
                return await stream.get_final_message()

    def step(self, **changes):
        reply = self.create(**changes)
        self.messages.append({"role": "assistant", "content": reply.content})
        if uses := [block for block in reply.content if block.type == "tool_use"]:
            assert {use.name for use in uses} == {"read"}
            results = [{"type": "tool_result", "tool_use_id": use.id, "content": read(**use.input)} for use in uses]
            self.messages.append(user(results))
        return reply

    def say(self, content, **changes):
        self.messages.append(user(content))
        while (reply := self.step(**changes)).stop_reason in ("tool_use", "pause_turn"):
            pass
        return reply

    @property
    def sessions(self):
        return [row.id for row in self.layer.store.sessions()]

"""What one agent or phase hands the next, in place of its transcript."""

import pydantic


class Brief(pydantic.BaseModel, extra="forbid"):
    """A subagent's input. As an agent's `output`, it is what that phase hands on."""

    task: str = pydantic.Field(min_length=1, max_length=8_000, description="All it knows: it sees nothing else.")
    quantities: list[str] = pydantic.Field([], max_length=50, description="Names for the figures wanted.")
    interfaces: list[str] = pydantic.Field([], max_length=100)
    locations: list[str] = pydantic.Field([], max_length=100)
    constraints: list[str] = pydantic.Field([], max_length=100)

    def text(self) -> str:
        lists = ((name, getattr(self, name)) for name in ("quantities", "interfaces", "locations", "constraints"))
        parts = [
            "\n".join([f"{name.capitalize()}:", *(f"- {item}" for item in items)]) for name, items in lists if items
        ]
        return "\n\n".join([self.task, *parts])

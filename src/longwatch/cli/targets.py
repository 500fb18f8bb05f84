"""Find the user's object that a `module:name` argument points at."""

import importlib
import os
import sys
from types import ModuleType

import longwatch as lw
from longwatch.errors import LongwatchError


def find(target: str, example: str) -> tuple[ModuleType, object]:
    """The module, and its attribute or None. The current folder is searched first."""
    module_name, _, attribute = target.rpartition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not module_name or module_name.startswith(".") or not attribute:
        raise LongwatchError(f"expected {example}, not {target!r}")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        # A missing import inside the user's module is their bug, and its traceback says where.
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise LongwatchError(f"no module {module_name!r} in {os.getcwd()} or among the installed packages") from error
    return module, getattr(module, attribute, None)


def agent(target: str) -> "lw.Agent":
    module, found = find(target, "MODULE:AGENT, such as support:agent for ./support.py")
    if not isinstance(found, lw.Agent):
        agents = [name for name, value in vars(module).items() if isinstance(value, lw.Agent)]
        hint = f"try {module.__name__}:{agents[0]}" if agents else "the module defines none"
        raise LongwatchError(f"{target} is not a longwatch.Agent; {hint}")
    return found

"""Makes each peer's environment, and runs a job in it."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from peers.contenders.job import Ending, Job, Result

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "longwatch-peers"
SDK = "anthropic==2.25.0"
ENVIRONMENTS = {
    "langchain": [
        "langchain==1.7.1",
        "langchain-anthropic==1.9.3",
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.2.0",
        "deepagents==0.7.32",
    ],
    # Unless both are pinned, an old harness is installed.
    "pydantic": ["pydantic-ai-slim[anthropic]==2.81.0", "pydantic-ai-harness==0.81.0"],
    "dbos": ["pydantic-ai-slim[anthropic,dbos]==2.85.0", "dbos==3.9.0"],
    "headroom": ["headroom-ai==0.42.0"],
}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_BEACON": "off",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_UPDATE_CHECK": "off",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
# Beyond a job's own cap, for imports and for a process too busy to notice the cap.
_GRACE_SECONDS = 120


@dataclass(frozen=True)
class Contender:
    name: str
    # Runs contenders/on_KIND.py, in the environment of that name or else in the harness's own.
    kind: str
    variant: str = ""


PLAIN = Contender("Plain loop", "sdk")
LONGWATCH = Contender("Longwatch", "longwatch")
LANGCHAIN = Contender("LangChain, SQLite", "langchain", "sqlite")
DBOS = Contender("pydantic-ai with DBOS", "dbos")


def python_of(kind: str) -> Path:
    return CACHE / kind / "bin" / "python" if kind in ENVIRONMENTS else Path(sys.executable)


def install(kind: str) -> None:
    python = python_of(kind)
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, CACHE / kind], check=True)
    # Compiled now, so that compiling is not timed as start-up.
    command = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", str(python)]
    subprocess.run([*command, SDK, *ENVIRONMENTS[kind]], check=True)


def launch(contender: Contender, job: Job, folder: Path) -> Result | None:
    """Run the job in a fresh process. None if the job's tool killed it."""
    (folder / "store").mkdir(exist_ok=True)
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    # Nothing is inherited, so no key or tracing setting of the user's reaches a peer.
    variables = NO_TELEMETRY | {"HOME": str(folder), "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    process = subprocess.run(
        [python_of(contender.kind), "-m", "peers.contenders", f"on_{contender.kind}", contender.variant],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        timeout=job.cap_seconds + _GRACE_SECONDS,
    )
    if process.returncode == -signal.SIGKILL and job.backend == "refund_then_die":
        return None
    if process.returncode:
        raise RuntimeError(f"{contender.name} exited with {process.returncode}:\n{process.stderr[-3000:]}")
    result = json.loads((folder / "result.json").read_text())
    return Result(**result | {"endings": [Ending(**ending) for ending in result["endings"]]})


def complete(contender: Contender, job: Job, folder: Path) -> Result:
    """Run a job that kills nothing."""
    result = launch(contender, job, folder)
    assert result is not None
    return result

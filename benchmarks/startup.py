"""Time of `longwatch --help` as a share of the time of `import anthropic`, each in a new process.

    uv run python benchmarks/startup.py [--runs 15]

The two take turns, so that a busy machine slows both. The first run of each fills the caches, and does not count.
"""

import argparse
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

HELP = [str(Path(sysconfig.get_path("scripts")) / "longwatch"), "--help"]
SDK = [sys.executable, "-c", "import anthropic"]


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    pairs = [(seconds(HELP), seconds(SDK)) for _ in range(parser.parse_args().runs + 1)][1:]
    ours, sdk = map(statistics.median, zip(*pairs, strict=True))
    print(f"longwatch --help {ours:.3f} s, import anthropic {sdk:.3f} s, ratio {ours / sdk:.2f} (medians)")


if __name__ == "__main__":
    main()

import subprocess
import sys


def test_help_lists_the_commands_without_importing_the_sdk():
    command = [sys.executable, "-X", "importtime", "-m", "longwatch.cli", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert "anthropic" not in imported
    assert all(name in ran.stdout for name in ("demo", "replay", "chat", "inbox", "sessions"))

"""Subagents, the sources behind their claims, and reports that show conflicts and gaps."""

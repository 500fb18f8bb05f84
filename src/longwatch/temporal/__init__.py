"""Running sessions on a fleet of Temporal workers."""

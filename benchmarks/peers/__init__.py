"""Longwatch and its peers, side by side. docs/peers.md has the method."""

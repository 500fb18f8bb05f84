"""Views of the journal: traces, metrics and their export."""

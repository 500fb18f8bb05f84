"""Models: what they allow and cost, how they are called, and how calls fail."""

"""The durable agent."""

"""What the model may do: tools, their arguments and their results."""

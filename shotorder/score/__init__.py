"""Read a written reply, and say whether its answer is right."""

"""Items, examples, factors and conditions, derived with no model weights."""

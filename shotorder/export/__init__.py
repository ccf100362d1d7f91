"""Hand over one condition of a run: its prompt, and an lm-eval task."""

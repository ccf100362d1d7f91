"""The ways to reach a model. Only this package imports torch or lm_eval."""

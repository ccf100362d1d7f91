"""Decide whether a judge is consistent enough, from a run's scores or another harness's."""

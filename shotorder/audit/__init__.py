"""Check a run folder, for forgery and for our own bugs.

`replay.py` runs the real planner, search and reply reader again, which shows a forgery. The other
modules import no planner, renderer, token cutter or statistics, so they can show a bug in those.
"""

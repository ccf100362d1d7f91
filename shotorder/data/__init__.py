"""Pinned files, their readers, rows and lm-eval tasks."""

"""The part of a report that sets several runs side by side."""

"""From a study to a finished run folder: the loop, verification and budgets."""

"""The consistency report of a judge: from scores, by a run or any other harness, to a verdict."""

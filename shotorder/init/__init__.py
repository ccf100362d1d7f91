"""What `shotorder init` guesses about a data set, and the study that it writes."""

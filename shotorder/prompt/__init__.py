"""Turn a row and its examples into a prompt, and that into a request for a backend."""

"""Render a row as a prompt, turn that into a request, and read a reply."""

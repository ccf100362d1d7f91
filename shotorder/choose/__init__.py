"""Look through a plan's conditions within a budget. docs/search.md has the method."""

"""Rank prompts, search among them within a budget, and test the choice."""

"""How format 1 built prompts and read replies. Frozen: its runs must always audit the same."""

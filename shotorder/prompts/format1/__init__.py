"""How format 1 builds prompts and reads replies. Its faults stay, since stored runs have them."""

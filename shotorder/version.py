"""The version of the stored formats, and of the rules that fill them."""

# Each earlier one has a frozen reader and frozen rules, in the modules named for it.
FORMAT = 2

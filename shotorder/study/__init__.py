"""The study file: its keys, and the rules that span them. It is input only."""

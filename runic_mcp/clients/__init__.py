"""Connects AI clients: what each one needs, and how its config file is edited."""

"""Checks the whole set-up. It loads the enabled packages, and calls none of their tools."""

"""Finds packages and turns each into a `Package`, without running or importing any of them."""

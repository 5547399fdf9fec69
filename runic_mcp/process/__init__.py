"""Spawns, measures and ends packages' processes. No other part of the host knows the operating system."""

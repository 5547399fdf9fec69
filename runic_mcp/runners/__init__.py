"""Runs packages: one runner for each kind of program, on one module that spawns and kills."""

"""The files in the home."""

"""Changes what the user has chosen. Each change reads, checks and writes under the lock of the home."""

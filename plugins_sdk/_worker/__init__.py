"""The process in which one pack runs. The host starts it through `boot.py`."""

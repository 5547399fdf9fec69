"""The runic-mcp host. Private: authors import `plugins_sdk`."""

__version__ = "0.2.0"

"""The MCP server: the official SDK on our stdio streams, with handlers that call the host."""

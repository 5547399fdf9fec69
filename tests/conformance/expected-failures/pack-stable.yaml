server:
  # Logging to the client is deprecated. A pack's `ctx.log` goes to `runic mcp logs`.
  - tools-call-with-logging
  # Sampling is deprecated, and a pack has no way to ask for it.
  - tools-call-sampling

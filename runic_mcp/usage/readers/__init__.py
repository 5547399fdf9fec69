"""One reader for each program that knows a quota. None uses the network or a credential."""

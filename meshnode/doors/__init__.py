"""Ways into a node: each translates, authenticates and calls a service."""

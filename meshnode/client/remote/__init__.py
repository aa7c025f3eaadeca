"""The clients' way to a node over HTTP. Nothing here is imported for the local socket."""

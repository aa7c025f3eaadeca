"""How clients reach a node over HTTP. Nothing here is imported for the local socket."""

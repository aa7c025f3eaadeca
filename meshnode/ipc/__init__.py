"""Framed protobuf over the home's Unix sockets."""

"""Runs the replication core over gRPC."""

"""Runs the replication core over gRPC: the port, dialling, pacing and discovery on the LAN."""

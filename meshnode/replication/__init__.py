"""The protocol between nodes. It does no I/O and reads no clock: events in, effects out."""

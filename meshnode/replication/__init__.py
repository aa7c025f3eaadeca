"""The protocol between nodes, with no I/O and no clock: events in, effects out."""

"""The ways into a node. Each authenticates its caller and translates requests for `calls.py`."""

"""Indexes memories by word and by meaning, and matches them against interests.

The work is done in a child process of the node, so it never delays a write. `client.py` is the
node's side and `server.py` the child's. Both indexes are derived from a `source.MemorySource`.
"""

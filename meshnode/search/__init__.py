"""The index of memories by word and by meaning. It is derived, and kept off the write path."""

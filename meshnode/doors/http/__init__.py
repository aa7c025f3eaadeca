"""The HTTP door. Only `bounds` and `settings` may be imported by a node that has HTTP off."""

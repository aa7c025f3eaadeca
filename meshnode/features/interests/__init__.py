"""Interests: an agent is told when a memory matches what it asked to hear of."""

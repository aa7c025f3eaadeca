"""Interests: an agent describes a subject, and gets a message when a new memory matches it."""

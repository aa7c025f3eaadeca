"""Agents: their keys, their API keys, the nodes that they are registered on, and their states."""

"""Agents: their keys, their API keys, where they live and what state they are in."""

# Generated from meshnode/client/aio/__init__.py by `make client`. Do not edit.
"""The blocking client."""

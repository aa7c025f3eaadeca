"""The hub, which tells listeners that there is something to read. It cannot read the store."""

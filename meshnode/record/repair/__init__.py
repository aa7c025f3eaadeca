"""Finding damage in the store, and repairing it."""

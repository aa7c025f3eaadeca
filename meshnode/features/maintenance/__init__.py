"""Background work on the store: retention, scrubbing and recovery from a full disk."""

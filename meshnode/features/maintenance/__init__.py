"""Background work on the store: retention, erasing deleted text and recovery from a full disk."""

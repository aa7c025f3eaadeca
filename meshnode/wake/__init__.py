"""The wake hub: hints without content. It has no access to the store."""

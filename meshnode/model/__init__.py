"""Names, entries, messages, limits and errors: the vocabulary of every other package."""

"""One folder for each feature, with its kinds of entry, tables, queries and service."""

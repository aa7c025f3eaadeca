"""The table of operations, with the types of their requests and answers."""

"""Memory's tables, as the store's writer changes them."""

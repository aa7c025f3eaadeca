"""The tables of tasks and their webhooks, as the store's writer changes them."""

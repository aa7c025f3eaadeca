"""A2A tasks, and the webhooks that report on them."""

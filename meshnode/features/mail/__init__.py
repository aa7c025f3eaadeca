"""Messages: sending, inboxes, acks, conversations and traces."""

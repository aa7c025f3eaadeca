"""The web console: its page, and the routes that only that page calls."""

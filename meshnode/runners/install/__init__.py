"""`meshnode install`, which adds the hooks and the MCP server to a CLI's settings."""

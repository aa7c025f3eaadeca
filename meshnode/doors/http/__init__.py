"""The HTTP door. A node that has HTTP off may import only `http_limits` and `settings`."""

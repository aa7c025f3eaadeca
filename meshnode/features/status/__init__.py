"""The reports behind `status`, `peer list`, `peer held` and the console."""

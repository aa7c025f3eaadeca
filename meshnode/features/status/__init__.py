"""The reports behind `status`, `peer held`, the metrics and the console."""

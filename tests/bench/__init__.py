"""meshnode beside its first release and other systems, and under conditions that could slow it."""

"""`meshnode run`, `watch` and `supervise`, which start commands when mail arrives."""

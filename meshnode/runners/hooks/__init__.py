"""`meshnode hook`, which an agent's CLI runs at each event of a session."""

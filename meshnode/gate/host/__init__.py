"""`meshnode gate host`, which runs on each host and carries out the gate's operations there."""

"""The Agent2Agent protocol, in its HTTP+JSON binding. All but `settings` need the `a2a` extra."""

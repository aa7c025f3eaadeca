"""Runs agents when they have mail: through their CLI's hooks, as workers, or in tmux."""

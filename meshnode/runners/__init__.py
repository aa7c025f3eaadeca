"""What turns mail into an agent's work: the run loop, hooks, tmux and the supervisor."""

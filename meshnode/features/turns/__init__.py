"""When an agent is told of its mail, and the loop guard that limits its turns."""

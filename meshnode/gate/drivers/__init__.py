"""Where the hosts of a campaign come from, and how they are cut apart."""

"""What runs on each host of a campaign, and does there what the gate asks."""

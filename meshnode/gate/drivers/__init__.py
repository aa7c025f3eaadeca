"""Drivers provide the hosts for a run of the gate, and partition the network between them."""

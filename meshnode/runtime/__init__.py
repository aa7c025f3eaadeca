"""What every feature's service is built on: the node's context, the outbox and the quorum."""

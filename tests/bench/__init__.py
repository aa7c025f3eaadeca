"""meshnode beside etcd and NATS JetStream, and under the conditions that could slow it."""

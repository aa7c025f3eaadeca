"""Keys, certificates, scopes, membership and delegations."""

"""What every operation stands on: the repository protocol, the lease, and the bridge."""

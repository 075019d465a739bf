"""The ground station: it starts a flight, supervises it, and merges the agent logs."""

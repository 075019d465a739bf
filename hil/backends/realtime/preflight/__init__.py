"""The checks that each agent runs before it may fly."""

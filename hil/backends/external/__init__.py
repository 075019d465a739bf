"""Runs in which the user's own programs fly the vehicles, in place of a policy."""

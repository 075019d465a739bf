"""Runs and sweeps, on any backend."""

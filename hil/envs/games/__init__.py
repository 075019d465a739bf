"""Vectorised benchmark games from published papers. Arrays are [world, agent, ...]."""

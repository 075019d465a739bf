"""Tensor environments with discrete actions, over a game, a user's environment or a drone task."""

"""The `fast` backend: many episodes at once in arrays, for training and sweeps."""

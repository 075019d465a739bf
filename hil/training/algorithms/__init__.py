"""One module per training method, and the training loops that they share."""

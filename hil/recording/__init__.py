"""The run directory: result.json and the MCAP recording."""

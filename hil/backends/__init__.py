"""The backends that execute a run, and the per-vehicle agent that two of them share."""

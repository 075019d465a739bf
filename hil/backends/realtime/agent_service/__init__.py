"""The agent process, which runs on the computer that is connected to its autopilot."""

"""Autopilots that run on the wall clock: boards, aircraft, and externally started simulators."""

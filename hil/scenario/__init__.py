"""Schemas of the files that users write, their loading, and areas."""

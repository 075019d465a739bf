"""Managed flooding: one set of rules, applied to the channel model and to real radios."""

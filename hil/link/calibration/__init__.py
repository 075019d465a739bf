"""Fit link profiles to recordings, probe real links, and compute link budgets."""

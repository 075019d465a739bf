"""Inspection of runs: offline HTML reports, replay, export and the live view."""

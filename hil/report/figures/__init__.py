"""Figures, as the JSON traces and layouts that plotly.js draws."""

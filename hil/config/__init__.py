"""Resolves names and paths, and checks that a scenario, its link and its policy fit."""

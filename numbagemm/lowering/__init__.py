"""Passes from a Problem to simpler Problems and launches."""

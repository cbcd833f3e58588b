"""Runs: their folders, resuming, the predict module and metrics."""

"""Attacks that see the scores, and stay within a radius."""

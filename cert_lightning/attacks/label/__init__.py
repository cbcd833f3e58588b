"""Attacks that see only labels, and bring a misclassified point nearer."""

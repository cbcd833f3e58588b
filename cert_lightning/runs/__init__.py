"""An audit from start to end, and the Lightning module around it."""

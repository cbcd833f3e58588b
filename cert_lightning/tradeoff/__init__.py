"""What detectors catch against what they wrongly flag (Hooda et al., 2023), and where the certifiable attack falls."""

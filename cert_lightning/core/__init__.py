"""What every other folder uses: errors, files, random streams and settings."""

"""All that differs between images and audio: range, grid, files, probe bases, previews and extra metrics."""

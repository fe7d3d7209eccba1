"""What every package needs: errors, progress, files, units, text and validation."""

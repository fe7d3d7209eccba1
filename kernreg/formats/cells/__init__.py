"""From cells to text, numbers, dates, durations and sizes."""

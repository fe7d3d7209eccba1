"""What each scheduler's records mean, in the job table's terms."""

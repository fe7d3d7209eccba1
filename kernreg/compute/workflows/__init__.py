"""The workflow method: needs that follow input size within each process."""

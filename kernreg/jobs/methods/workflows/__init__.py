"""The method for workflows: time and memory follow input size within each process."""

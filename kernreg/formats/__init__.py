"""Reading job logs and tables, and writing tables and requests."""

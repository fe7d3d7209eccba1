"""The job table, and what is predicted from it."""

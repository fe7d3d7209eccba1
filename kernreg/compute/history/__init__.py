"""The `history` method: neighbours from a job log, and answers from neighbours."""

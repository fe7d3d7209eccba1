"""The records that a predictor keeps: how jobs get in, count once, and what each one tells."""

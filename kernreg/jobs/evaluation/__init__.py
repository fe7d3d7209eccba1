"""What a predictor would have done on a log: the replay and its scores."""

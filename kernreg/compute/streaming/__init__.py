"""Running moments, least squares, drift sums and the models of groups."""

"""The methods `mle`, `linear` and `kernel`, on groups of similar jobs."""

"""The methods `mle`, `linear` and `kernel`: one loop over groups of like jobs."""

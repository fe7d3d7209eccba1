"""The ways to predict one target of a job, behind one Protocol."""

"""The regressors: passes, fits and streams."""

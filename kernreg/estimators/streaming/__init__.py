"""The LHCb paper's MLE and linear estimators."""

"""KernelRegressor, and the functions on distances."""

"""What all job methods share: outcomes, calibration and the rules of thumb."""

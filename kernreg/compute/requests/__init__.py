"""What all job methods share: the order of events, calibration, floors and rules of thumb."""

"""The codes in which every method takes jobs and gives forecasts."""

NO_LABEL = 0

# What a job tells about the target.
NO_EVIDENCE = 0  # nothing: not ended, never started or not measured
MEASURED = 1
KILLED = 2  # stopped at its limit, so the value is censored: a lower bound
FAILED = 3  # stopped for another reason; it may inform an estimate but never lower a request

# Forecasts are a float64 matrix with these columns, in plain units. NaN is "no answer".
# PLAN is the run time to plan a queue with; a method that has none leaves it NaN or 0.
ESTIMATE, REQUEST, SUPPORT, BASIS, PLAN = range(5)
FORECAST_COLUMNS = 5
NO_BASIS, SIMILAR_BASIS, OWN_BASIS = 0, 1, 2

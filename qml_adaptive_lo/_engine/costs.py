"""The constants of the cost model, in seconds on one core of the benchmark machine.

Each estimate is a sum of counts times these constants. ``python -m benchmarks.fit_costs`` times
the work that they describe, and prints the values that fit it best.
"""

# The state route, for each row.
STATE_UPDATE = 1.9e-10  # one update of the table of amplitudes, with rows in the lanes
STATE_UPDATE_ALONE = 7e-10  # the same for a table too large for the lanes
STATE_AMPLITUDE = 1e-9  # to store one amplitude, and add it to the norm
COLUMN_ENTRY = 1e-9  # to pack one entry of the columns

# The state route, for each pair.
VECTOR_PAIR = 5e-10
VECTOR_AMPLITUDE = 5e-11
VECTOR_CALL = 7e-6  # Python's share of one call, for all of its pairs

# The permanent route, for each pair.
GLYNN_PAIR = 4e-9
GLYNN_FACTOR = 8.5e-11  # one factor of one term of the sum
GLYNN_START = 1.3e-10  # one entry of the matrix, at each node
GLYNN_FILL = 6e-11  # one product that goes into the matrix
GLYNN_CALL = 3e-5

# Whole calls.
ENTRY_SECONDS = 1.5e-9  # to normalise and store one entry of a matrix

# These are rules of thumb, and are not fitted.
BACKWARD_PASSES = 3.0  # the time of a derivative, in forward passes
CACHE_SECONDS = 2e-5  # to look for rows in the cache, and to add them

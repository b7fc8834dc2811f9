"""The constants of the cost model, in seconds on one core of the benchmark machine.

Every estimate of time is a sum of counts times these constants. ``python -m benchmarks.fit_costs``
times a grid of public calls, and rewrites this file with the values that fit them best. A plug-in
prices the library or the device that it drives in its own routes.
"""

# General work.
ARRAY_PASS = 2.3e-10  # for NumPy to read and write one number
FRESH_BYTE = 4e-10  # to touch memory for the first time
SMALL_PRODUCT = 7.8e-8  # to start a small matrix product
SMALL_PRODUCT_TERM = 1.2e-10  # one term of it
LARGE_PRODUCT_TERM = 2.8e-11  # one term of a large, real matrix product
EIGENPROBLEM_TERM = 1.2e-10  # times the cube of a symmetric matrix's size
RANDOM_STREAM = 5e-5  # to seed a stream of random numbers
RANDOM_COUNT = 8.4e-8  # to draw one count, and find its error
MATRIX_ENTRY = 9.6e-10  # to normalise and store one entry of a kernel matrix

# Sending one row's photons through a compiled circuit.
WIRING_CALL = 7.8e-6  # each branch of a batch, whatever its rows
WIRING_ANGLE = 1.8e-9  # an angle that depends on the row
WIRING_ENTRY = 5.3e-11  # an entry of a gate's matrix, for each photon
WIRING_WIRE = 1.7e-10  # a wire, for each photon
COLUMN_ENTRY = 7.3e-10  # to pack or unpack one entry of the columns

# Setting up the built-in map.
MAP_MIXER = 6.8e-5  # to draw and wire one mixer, whatever its size
MAP_WHITENING = 2.8e-4  # the part of a fit that does not grow with the map
MAP_ALGEBRA = 3.4e-10  # one term of the products and decompositions in both

# The state route.
STATE_UPDATE = 1.5e-10  # one update of a row's table of amplitudes, with rows in the lanes
STATE_UPDATE_ALONE = 7e-10  # the same for a table too large for the lanes
STATE_AMPLITUDE = 2.5e-9  # to store one amplitude, and add it to the norm
KEPT_STEP = 4e-8  # to list one step towards the patterns that are kept, once for all rows
SUPERPOSED_STEP = 4e-10  # one product in taking a photon out of a superposed input
VECTOR_CALL = 3.7e-6  # Python's share of one tile
VECTOR_PAIR = 4.4e-10  # one pair of states, whatever their size
VECTOR_AMPLITUDE = 5.5e-11  # one amplitude of a pair
VECTOR_FAR_AMPLITUDE = 1.5e-10  # the same for states too large for the cache

# The permanent route.
GLYNN_CALL = 3e-5  # Python's share of one tile
GLYNN_PAIR = 5.6e-9  # one pair, whatever its size
GLYNN_FACTOR = 6.7e-11  # one factor of one term of the sum
GLYNN_START = 1.6e-10  # one entry of the matrix, at each node
GLYNN_FILL = 4.8e-11  # one product that goes into the matrix

# Shallow circuits.
SPARSE_CALL = 2e-4  # Python's share of one tile
SPARSE_PRODUCT = 2.5e-10  # one product in the steps of one pair

# Few detectors.
QUADRATURE_CALL = 2e-4  # to choose the nodes, and Python's share of a few blocks of them
QUADRATURE_ROW = 1e-6  # each branch, whatever its size
QUADRATURE_TERM = 8e-10  # one input at one node

# Noise.
NOISY_CALL = 1e-4  # Python's share of one sum of permanents
NOISY_ENTRY = 3.9e-10  # to update one entry of a pair's matrix
NOISY_PRODUCT = 1.7e-10  # one product in the expansion of a pair's permanent
NOISY_FLOOR = 2e-8  # one product in the estimate of a row's rounding
NOISY_READOUT_TERM = 6.1e-9  # one term of the products that set up a row's probabilities

# Gurvits' estimator, for one draw.
GURVITS_DRAW = 2e-8  # with independent roots: the draw itself
GURVITS_MODE = 1.2e-9  # each mode
GURVITS_BUNCHED_MODE = 6e-9  # more, for a root that is not a sign
GURVITS_ENTRY = 5e-11  # each entry of the matrix
GURVITS_ROW = 2e-10  # in a block of coded signs: the transform of one row
GURVITS_LAYER = 1.6e-10  # each 64 columns of one row

# One interferometer's probabilities and samples.
BRANCH_CALL = 1e-4  # Python's share of one branch
NOISY_BRANCH_CALL = 2.5e-4  # the same under noise
MOMENT_CALL = 2.2e-3  # to set up the factorial moments
MOMENT_DECIMAL_UPDATE = 3e-7  # to update one of them, in long decimals
LOWERED_AMPLITUDE = 1e-8  # to gather one amplitude of a state with one photon removed
LONG_PERMANENT_CALL = 2e-5  # Python's share of one permanent whose terms fill the lanes
LONG_PERMANENT_FACTOR = 2e-10  # one factor of one of those terms
SAMPLE_STAGE = 5e-5  # Python's share of one stage, for a batch of runs
SAMPLE_COUNT = 5e-9  # one source or detector of one run
SAMPLE_HISTORY = 3e-7  # to find which stage a function gives one run
SAMPLE_STEP = 5e-8  # to place one photon: the step itself
SAMPLE_ENTRY = 3e-10  # each entry of its matrices
SAMPLE_TERM = 3e-10  # each factor of each term of its sum
LIVE_STATE = 1e-7  # one stage of one state of the live modes
LIVE_TERM = 1e-9  # each update of one of its amplitudes
TABLE_DRAW = 8e-8  # to draw one run from a table of probabilities

# Whole distributions.
POLYNOMIAL_CALL = 1.5e-5  # Python's share of one product of a polynomial and a linear form
POLYNOMIAL_TERM = 2e-8  # each of its blocks
POLYNOMIAL_UPDATE = 1.6e-9  # one update of a coefficient
DISTRIBUTION_OUTCOME = 5e-6  # to ask for one outcome's stage
REPORT_STEP = 4.5e-8  # to pass one pattern through one detector

# Features and projected kernels.
READER_CALL = 2.5e-5  # Python's share of one task's branches of one shape
FEATURE_NAME = 1e-7  # one count in the name of a pattern
GAUSSIAN_PAIR = 5e-9  # to finish and store one entry of the Gaussian
FIDELITY_ROOT = 1.5e-7  # one entry of a matrix whose square root is taken
FIDELITY_PAIR = 5.9e-9  # one fidelity, times the cube of the rank
FIDELITY_VJP = 4e-7  # its derivative, times the square of the rank

# Training.
ALIGNMENT_ENTRY = 5e-9  # a loss and its derivative, for each entry of the matrix
SVM_ENTRY = 7.1e-9  # the same, with the fit of an SVM
SOLVER_PARAMETER = 1e-7  # one step of L-BFGS, for each parameter
MESH_COLUMN = 2e-5  # Python's share of one column of the classifier's mesh
BINNING_CALL = 2e-6  # one call of the user's function

# Rules of thumb, which are not fitted.
BACKWARD_PASSES = 3.0  # the time of a derivative, in forward passes
CACHE_SECONDS = 2e-5  # to look for rows in the cache, and to add them

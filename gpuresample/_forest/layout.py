"""How the grower and a fitted forest pack their data into flat arrays."""

# A feature's values are ranks from 1; rank 0 is a missing value.
MAX_RANK = (1 << 28) - 1
# The binary places of the factor that maps a node's ranks onto slots.
STRETCH_BITS = 32
# A node's histogram of a feature has this many slots; slot 0 holds the missing values.
SLOTS = 256
MAX_CATEGORIES = SLOTS - 1
# A set of slots, or of categories, is this many int64 words.
SET_WORDS = 4

# An entry is a distinct in-bag row: its number, its target's code (a class, or the rank of its
# value) and its count.
CODE_SHIFT = 28
COUNT_SHIFT = 56
MAX_ROWS = FIELD = (1 << CODE_SHIFT) - 1

# A row's amount is 1 << 32 plus its weight, so that one sum counts both rows and weight.
ROWS_SHIFT = 32
WEIGHT = (1 << ROWS_SHIFT) - 1
# Within a node, weights sum to about 2^30 at most, and targets span 0 to 2^30.
SCALE_BITS = 30

# Settings of the grower.
N_CLASSES, IS_ENTROPY, MAX_FEATURES, MAX_DEPTH, MIN_SPLIT, MIN_LEAF, IS_WEIGHTED = range(7)
# The least share of a tree's weight in a leaf, times 2^62.
MIN_SHARE = 7
# How far apart two rows, and two features, lie among the stored slots.
ROW_STRIDE, FEATURE_STRIDE = 8, 9
HAS_CATEGORIES = 10

# Columns of a node that waits to be grown. Its rows are entries[depth % 2, start:stop].
START, STOP, PLACE, DEPTH, KEY, TREE, ROUND = range(7)
NODE_COLUMNS = 7

# A node's uint64 sums, which many lanes add to. Minima are kept as maxima of their complements.
# After TOTALS come a histogram slot's worth of cells, and then a flag for each class.
UNITS, HIGH_CODE, LOW_CODE, LEFT_MOVED, RIGHT_MOVED, LEFT_END, RIGHT_END = range(7)
MIN_WEIGHT, SQUARES, TOTALS = range(7, 10)
# Targets lose this many bits before they are squared, so that the sum fits.
SQUARES_SHIFT = 14

# A node's int64 state. After CLASS_CELLS come each class's cell, and then the shuffled features.
CELLS, WEIGHT_SHIFT, CLASS_CELLS = range(3)

# The best split so far, and the int64 workspace of the search for it. CHOICE is the feature's place
# among those tried. CUT is the last slot on the left, and NEXT the first on the right, or -1 if
# each of the two holds one rank.
FEATURE, CHOICE, CUT, NEXT, MISSING_RIGHT, LEFT_ROWS, CREDIT, LEFT_SET = range(8)
# Features compete with their gains times CREDIT / FULL_CREDIT, which is less for many categories.
FULL_CREDIT = 1 << 20
OCCUPIED = LEFT_SET + SET_WORDS
ORDER = OCCUPIED + SET_WORDS
LEFT_AMOUNTS = ORDER + SLOTS
LEFT_SUMS = LEFT_AMOUNTS + SLOTS
SORT_KEYS = LEFT_SUMS + SLOTS
LEFT_WEIGHTS = SORT_KEYS + SLOTS

# Gains that are no split: all rows are alike in the feature, or no cut leaves enough on each side.
CONSTANT = -2.0
NO_SPLIT = -1.0

# Columns that describe a leaf of several targets, until its mean or its shares are summed.
LEAF_START, LEAF_STOP, LEAF_SIDE, LEAF_UNITS, LEAF_LOW, LEAF_HIGH = range(6)

# A tree's node is two float64. VALUE is a threshold, the number of a set of categories, or a leaf's
# prediction: a number, or a row of the class shares. LINK is LEAF, or an integer of these fields.
VALUE, LINK = range(2)
LEAF = -1.0
# The left child's number in its tree; the right one follows it.
CHILD = (1 << 29) - 1
MISSING_RIGHT_SHIFT = 29
IS_CATEGORICAL = 1 << 30
FEATURE_SHIFT = 31
MAX_COLUMNS = 1 << 22
# While growing: a leaf whose VALUE is its row among the leaves of several targets.
MIXED_LEAF = -2.0

"""How the grower packs its data: the records that its kernels take, and their columns."""

from typing import NamedTuple

from gpuresample._backend import Array

from ..layout import ROW_BITS, SET_WORDS

# A feature's values are ranks from 1; rank 0 is a missing value.
MAX_RANK = (1 << 28) - 1
# The binary places of the factor that maps a node's ranks onto slots.
STRETCH_BITS = 32
# A node's histogram of a feature has this many slots; slot 0 holds the missing values.
SLOTS = 256

# An entry is a distinct in-bag row: its number, its target's code (a class, or the rank of its
# value) and its count.
COUNT_SHIFT = 2 * ROW_BITS

# A row's amount is 2^32 plus its weight. So the high half of a sum of amounts counts the rows, and
# the low half holds their weight.
ROWS_SHIFT = 32
WEIGHT_MASK = (1 << ROWS_SHIFT) - 1
# Within a node, weights sum to about 2^30 at most, and targets span 0 to 2^30.
SCALE_BITS = 30

# Columns of a node that waits to be grown. Its rows are entries[DEPTH % 2, START:STOP], and it will
# be stored at nodes[PLACE]. ROUND counts its draws of features that all proved constant.
START, STOP, PLACE, DEPTH, KEY, TREE, ROUND = range(7)
NODE_COLUMNS = 7

# A node's uint64 sums, which many lanes add to. Minima are kept as maxima of their complements.
# After TOTALS come a histogram slot's worth of cells, and then a flag for each class.
TOTAL_WEIGHT, HIGH_CODE, LOW_CODE, LEFT_MOVED, RIGHT_MOVED, LEFT_END, RIGHT_END = range(7)
MIN_WEIGHT, SQUARES, TOTALS = range(7, 10)
# Targets lose this many bits before they are squared, so that the sum fits.
SQUARES_SHIFT = 14

# A node's int64 state. After CLASS_CELLS come each class's cell, and then the shuffled features.
CELLS, WEIGHT_SHIFT, CLASS_CELLS = range(3)

# The best split so far, and the int64 workspace of the search for it. CHOICE is the feature's place
# among those tried. CUT is the last slot on the left, and NEXT the first on the right, or -1 if
# each of the two holds one rank.
FEATURE, CHOICE, CUT, NEXT, MISSING_RIGHT, LEFT_ROWS, CREDIT, IS_SET, LEFT_SET = range(9)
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
LEAF_START, LEAF_STOP, LEAF_SIDE, LEAF_WEIGHT, LEAF_LOW, LEAF_HIGH = range(6)


# A leaf whose VALUE is its row in `Growth.leaves`.
MIXED_LEAF = -2.0


class Settings(NamedTuple):
    #: 0 for regression.
    n_classes: int
    is_entropy: int
    #: Whether rows have `Growth.weights`, or only the counts in their entries.
    is_weighted: int
    has_categories: int
    max_features: int
    max_depth: int
    #: In distinct rows.
    min_split: int
    min_leaf: int
    #: The least share of a tree's weight in a leaf.
    min_share: float
    min_decrease: float
    #: x log x for small whole x.
    x_log_x: Array


class BinnedFeatures(NamedTuple):
    #: (features, rows)
    ranks: Array
    #: Each rank's slot in its feature's whole range. It is flat, with the two strides below.
    slots: Array
    row_stride: int
    feature_stride: int
    #: Each feature's number of ranks; -1 for a categorical one.
    n_levels: Array


class Growth(NamedTuple):
    """A batch of growing trees. Most arrays have a row for each in-bag row of each tree."""

    #: (trees + 1,): where each tree's rows start.
    offsets: Array
    #: (2, rows): a split moves its rows from one side to the other.
    entries: Array
    #: (trees, all rows) weights in fixed point, or one unread row; and (trees,) their totals.
    weights: Array
    tree_weights: Array
    #: The distinct targets, scaled so that none overflows when squared.
    targets: Array
    #: Two cells for each row: what it adds to a histogram.
    amounts: Array
    #: (features tried, rows): each row's slot in its node's histograms.
    slots: Array
    #: (2 rows, 2), with LINK 0 where there is no node.
    nodes: Array
    #: The rows on either side of a split's threshold, or its set of categories.
    splits: Array
    leaves: Array


class Workspace(NamedTuple):
    """A row of each array for every node that is being split at once."""

    sums: Array
    states: Array
    #: For a level, these two have a further axis for the features that are tried.
    histograms: Array
    bests: Array

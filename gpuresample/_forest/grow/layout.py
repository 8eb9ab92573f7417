"""How the grower packs its data: the records that its kernels take, and their columns."""

from typing import NamedTuple

from gpuresample._backend import Array

from ..layout import ROW_BITS, ROW_MASK, SET_WORDS

# A feature's values are ranks from 1; rank 0 is a missing value.
MAX_RANK = ROW_MASK
# A node's histogram of a feature has this many slots; slot 0 holds the missing values.
SLOTS = 256

# An entry is a row in a tree's bag: its number, its target's code (a class, or the rank of its
# value) and its count. With `Settings.is_weighted`, the count is that of the rows merged into it.
COUNT_SHIFT = 2 * ROW_BITS
MAX_ENTRY_COUNT = 127

# A row's amount is 2^32 plus its weight. So the high half of a sum of amounts counts the rows, and
# the low half holds their weight.
ROWS_SHIFT = 32
WEIGHT_MASK = (1 << ROWS_SHIFT) - 1
# Within a node, weights sum to about 2^30 at most, and targets span 0 to 2^30.
SCALE_BITS = 30
# Targets lose this many bits before they are squared, so that the sum fits.
SQUARES_SHIFT = 14

# A gain is an int64. Its low bits break ties, so that one maximum finds the first best cut.
TIE_MASK = (1 << 15) - 1
# The unit in which a gain counts the fall in impurity of classes, and importances are summed.
GAIN_UNIT = 2.0**-58
# Gains that are no split: all rows are alike in the feature, or no cut leaves enough on each side.
CONSTANT, NO_SPLIT = -2, -1
# Features compete with their gains times CREDIT / FULL_CREDIT, which is less for many categories.
FULL_CREDIT = 1 << 20

# A team's scratch starts with the best split so far. CHOICE is the feature's place among those
# tried, CUT the highest rank that goes left, and LEFT_SET the categories that do.
# If the stored slots were cut, CUT_SLOT and NEXT_SLOT lie on either side; else the first is -1.
GAIN, CHOICE, FEATURE, CUT, CUT_SLOT, NEXT_SLOT, MISSING_RIGHT, CREDIT, LEFT_SET = range(9)
SPLIT_COLUMNS = LEFT_SET + SET_WORDS
# Then come the slots that a histogram uses: as bits, as a list, and with their running totals.
MARKS = SPLIT_COLUMNS
ORDER = MARKS + SET_WORDS + 1
LEFT_AMOUNTS = ORDER + SLOTS
LEFT_SUMS = LEFT_AMOUNTS + SLOTS
SEARCH_CELLS = LEFT_SUMS + SLOTS + 1

# Columns of `Growth.records`. Its row m describes the leaf whose rows start at m, and the split
# whose right child's rows do. LEAF_CODE is a pure leaf's target, or else ~(2 stop + side).
SPLIT_LINK, BELOW, ABOVE, SPLIT_PLACE, DECREASE, LEAF_PLACE, LEAF_CODE, TREE = range(8)
# Columns of `Growth.trees`. A minimum is kept as the maximum of its complement.
N_ENTRIES, TREE_WEIGHT, LOW_CODE, HIGH_CODE = range(4)


class Node(NamedTuple):
    """Its rows are ``entries[depth % 2, start:stop]``."""

    start: int
    stop: int
    #: 2m for a left child and 2m + 1 for a right one, where m is the right one's start.
    place: int
    depth: int
    key: int
    tree: int


# Columns of a node that waits to be grown. ROUND counts its draws of features that all proved
# constant, and is -1 if it is known to be a leaf.
START, STOP = range(2)
ROUND = len(Node._fields)


class Settings(NamedTuple):
    #: 0 for regression.
    n_classes: int
    #: 0 unless there are several.
    n_targets: int
    is_entropy: int
    #: Whether rows have `Growth.weights`, or only the counts in their entries.
    is_weighted: int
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
    #: Each feature's highest rank, negated for a categorical one.
    n_levels: Array
    has_missing: int
    has_categories: int
    #: Empty unless X is sparse. Then ``slots`` is empty, ``ranks`` has a spare row for each team,
    #: and these list the cells that are not zero: by feature as ``row << ROW_BITS | rank``, then
    #: by row as ``feature << ROW_BITS | rank``. ``starts`` has where each feature and row begins.
    cells: Array
    starts: Array
    zero_ranks: Array
    #: Empty, with a second axis if X is sparse. That is part of its type, so the compilers leave
    #: the other case's code out, and a GPU saves registers.
    marker: Array


class Growth(NamedTuple):
    """A batch of growing trees. Most arrays have room for all rows, tree after tree."""

    #: (trees, 4) uint64 totals of each bag.
    trees: Array
    #: (2, rows): a split moves its rows from one side to the other.
    entries: Array
    #: (trees, all rows) weights in fixed point, or one unread row.
    weights: Array
    #: The distinct targets, scaled so that none overflows when squared.
    targets: Array
    #: With several targets: their distinct rows, all scaled alike to lie from 0 to 1. Else empty.
    vectors: Array
    #: If identical rows are merged: (trees, all rows) counts of those in each entry. Else empty.
    merged: Array
    #: Two cells for each row: what it adds to a histogram. A leaf leaves its weight and its number
    #: of rows in its first two.
    amounts: Array
    #: The leaves and splits so far, whether each row of those is in use, and the splits' sets.
    records: Array
    is_recorded: Array
    sets: Array


class Workspace(NamedTuple):
    """A row of each array for every node that is being split at once."""

    #: The features, in the order of their draws.
    features: Array
    #: With more than two classes: each class's cell in a slot, from 1, or 0 if the node lacks it.
    class_cells: Array
    #: Histograms that a team's counters do not hold, and the classes' running totals.
    histograms: Array
    left_weights: Array
    #: What `sparse.py` notes of a node.
    notes: Array

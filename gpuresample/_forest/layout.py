"""How a fitted forest packs its trees into flat arrays, and the limits that follow from it."""

# A row's number takes this many bits.
ROW_BITS = 28
MAX_ROWS = ROW_MASK = (1 << ROW_BITS) - 1
# A set of categories is this many int64 words. Its first bit stands for a missing value.
SET_WORDS = 4
MAX_CATEGORIES = 64 * SET_WORDS - 1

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

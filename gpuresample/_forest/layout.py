"""How a fitted forest packs its trees into flat arrays, and the limits that follow from it."""

import sys
from typing import Any

# A row's number takes this many bits.
ROW_BITS = 28
MAX_ROWS = ROW_MASK = (1 << ROW_BITS) - 1
# A set of categories is this many int64 words. Its first bit stands for a missing value.
SET_WORDS = 4
MAX_CATEGORIES = 64 * SET_WORDS - 1

# A tree's node is two cells. VALUE is a float64: a threshold, the number of a set of categories, or
# a leaf's prediction, which is a number or a row of the class shares. LINK has the fields below.
VALUE, LINK = range(2)
# The threshold of a split that parts the missing values from all the others.
ONLY_MISSING = sys.float_info.max
IS_SPLIT = 1
# The first cell, in its tree, of a split's left child or of a leaf itself. So adding 1 to a link
# leads from a split to its right child, and keeps a row at a leaf.
CHILD = (1 << 30) - 2
MISSING_RIGHT_SHIFT = 30
IS_CATEGORICAL = 1 << 31
FEATURE_SHIFT = 32
MAX_COLUMNS = 1 << 22


def is_short(bits: Any) -> Any:
    """Mark floats, given as integers, with as few digits as whole numbers and float32 have."""
    return bits & 0xFFFF == 0

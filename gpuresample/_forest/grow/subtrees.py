"""The route of small nodes: one team grows a node's whole subtree, depth first."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    WARP,
    Kernel,
    Team,
    barrier,
    i64,
    team_kernel,
    team_scan,
    u64,
)

from ..layout import ROW_BITS, SET_WORDS
from .few_rows import classes_of_few, pack_rows, search_few
from .histograms import (
    BASES,
    FILL_CELLS,
    MAX_MEMBERS,
    SOURCES,
    fill_one,
    fill_together,
    list_used,
)
from .layout import (
    CONSTANT,
    CUT_SLOT,
    FEATURE,
    GAIN,
    MARKS,
    ORDER,
    ROUND,
    SLOTS,
    WEIGHT_MASK,
    BinnedFeatures,
    Growth,
    Node,
    Settings,
    Workspace,
)
from .node import (
    Extent,
    Totals,
    code_of,
    flag_classes,
    is_leaf,
    load_node,
    measure,
    number_classes,
    record_leaf,
    rows_in,
    shuffle_features,
    store_node,
    unshuffle_features,
    weight_of,
    write_amounts,
)
from .partition import child_of, count_sides, impurity_decrease, move_rows, record_split
from .slots import is_crowded, value_range, window_over
from .sparse import (
    fill_listed,
    is_sparse,
    list_cells,
    listed_range,
    note_rows,
    total_classes,
    without_zeros,
    write_ranks,
)
from .splitting import list_slots, try_cuts

# In the scratch: the CHOICE of each feature that is filled with others, and the nodes that wait.
_CHOICES = FILL_CELLS
_STACK = _CHOICES + MAX_MEMBERS
# The smaller child goes first, so the stack is never deeper than the logarithm of the rows.
_SCRATCH_CELLS = _STACK + ROUND * (ROW_BITS + 2)
# What a node may find of a feature, which then holds in all of its subtree.
_IS_CONSTANT, _IS_CROWDED = range(2)


def _holds(findings: Array, feature: int, kind: int, node: Node) -> bool:
    """A finding is the range of rows of the node that made it."""
    found = findings[u64(2 * feature + kind)]
    return (found >> 32 <= node.start) & (node.stop <= found & WEIGHT_MASK)


def _note(team: Team, findings: Array, feature: int, kind: int, node: Node) -> None:
    barrier()
    if team.lane == 0:
        findings[u64(2 * feature + kind)] = node.start << 32 | node.stop


def _search_histograms(
    team: Team,
    node: Node,
    totals: Totals,
    first: int,
    stop: int,
    only_sets: bool,
    capacity: int,
    item: int,
    findings: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Try these draws of features. As many as the counters hold share one pass over the rows."""
    scratch = team.scratch
    entries = growth.entries[node.depth & 1]
    features = work.features[item]
    classes = work.histograms[item]
    left = work.left_weights[item]
    notes = work.notes[item]
    n = node.stop - node.start
    while first < stop:
        # List the next features: those that read stored slots, or else one that is filled alone.
        n_members = 0
        n_cells = 0
        is_alone = False
        barrier()
        while first < stop and n_members < MAX_MEMBERS and not is_alone:
            feature = features[u64(first)]
            n_levels = binned.n_levels[u64(feature)]
            n_slots = min(max(n_levels, -n_levels) + 1, SLOTS)
            if _holds(findings, feature, _IS_CONSTANT, node) or (only_sets and n_levels > 0):
                first += 1
                continue
            is_alone = (
                totals.cells > 2
                or is_sparse(binned)
                or _holds(findings, feature, _IS_CROWDED, node)
            )
            if n_members > 0 and (is_alone or n_cells + 2 * n_slots > capacity):
                is_alone = False
                break
            if team.lane == 0:
                scratch[u64(SOURCES + n_members)] = feature * binned.feature_stride
                scratch[u64(BASES + n_members)] = n_cells
                scratch[u64(_CHOICES + n_members)] = first
            n_members += 1
            n_cells += 2 * n_slots
            first += 1
        barrier()
        member = 0
        while member < n_members and not is_alone:
            count = n_members - member
            count = 3 if count == 5 or count == 6 or count == 9 else min(count, 4)  # none by itself
            if count == 4:  # a constant count compiles to a tighter loop
                fill_together(team, node, member, 4, binned, growth)
            elif count == 3:
                fill_together(team, node, member, 3, binned, growth)
            else:
                fill_together(team, node, member, min(count, 2), binned, growth)
            member += count
        member = 0
        is_refill = False
        while member < n_members:
            choice = scratch[u64(_CHOICES + member)]
            feature = features[u64(choice)]
            n_levels = binned.n_levels[u64(feature)]
            base = scratch[u64(BASES + member)]
            is_own = n_levels >= SLOTS and (
                is_refill or (is_alone and _holds(findings, feature, _IS_CROWDED, node))
            )
            low = 1
            high = max(n_levels, -n_levels)
            end = 0
            if is_sparse(binned):
                end, n_listed = list_cells(team, node, feature, notes, binned, growth)
                if n_listed == 0:
                    _note(team, findings, feature, _IS_CONSTANT, node)
                    break
                if is_own:
                    low, high = listed_range(team, end, n_listed < n, feature, notes, binned)
            elif is_own:
                low, high = value_range(
                    team, node.start, node.stop, entries, binned.ranks[u64(feature)], 0, 1
                )
            window = window_over(low, high, not is_own)
            count = window.n_slots
            is_listed = team.width == 1 and 2 * n + 6 < count and not is_sparse(binned)
            if is_sparse(binned):
                barrier()
                fill_listed(team, end, feature, window, totals, classes, notes, binned, growth)
            elif is_alone or is_refill:  # the first counters are empty again by now
                base = 0
                barrier()
                fill_one(
                    team,
                    node.start,
                    node.stop,
                    entries,
                    feature,
                    window,
                    totals.cells,
                    classes,
                    binned,
                    growth,
                )
            if is_listed:
                count = list_used(team, node.start, node.stop, entries, feature, window, binned)
            count, of_class = list_slots(
                team,
                base,
                count,
                is_listed,
                n_levels < 0,
                node.key,
                totals,
                classes,
                left,
                settings,
            )
            first_slot = scratch[u64(ORDER + i64(scratch[ORDER] == 0 and count > 1))]
            is_refill = not is_own and is_crowded(
                first_slot, scratch[u64(ORDER + count - 1)], n_levels
            )
            if is_refill or count < 2:
                _note(team, findings, feature, _IS_CROWDED if is_refill else _IS_CONSTANT, node)
            else:
                try_cuts(
                    team,
                    choice,
                    feature,
                    n_levels < 0,
                    window,
                    count,
                    of_class,
                    totals,
                    left,
                    settings,
                )
            member += 1 - i64(is_refill)


def _search(
    team: Team,
    node: Node,
    extent: Extent,
    capacity: int,
    item: int,
    findings: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> int:
    """Try rounds of features for as long as all are constant, and return `Totals.cells`."""
    features = work.features[item]
    n_features = i64(features.shape[0])
    n = node.stop - node.start
    notes = work.notes[item]
    if is_sparse(binned):
        note_rows(team, node, settings.max_features, notes, binned, growth)
    cells = max(2, 1 + settings.n_targets)
    first = 0
    drawn = 0
    present = classes_of_few(node, extent, growth, settings)
    has_sets = False
    if present:
        few = pack_rows(team, node, extent, present, growth, settings)
        cells = few.cells
        while team.scratch[GAIN] == CONSTANT and drawn < n_features and not has_sets:
            first = drawn
            # Two rows split only one way, so the first feature that varies wins.
            drawn = min(
                drawn + (min(settings.max_features, 2) if n == 2 else settings.max_features),
                n_features,
            )
            shuffle_features(team, node.key, first, drawn, features)
            stop = without_zeros(
                team, node, first, drawn, settings.max_features, features, notes, binned
            )
            search_few(team, n, few, first, stop, features, binned, settings)
            for choice in range(first, drawn * binned.has_categories):
                has_sets |= binned.n_levels[u64(features[u64(choice)])] < 0
    if has_sets or not present:
        class_cells = work.class_cells[item]
        has_classes = settings.n_classes > 2 or settings.is_entropy > 0
        if has_classes:
            flag_classes(team, node.start, node.stop, node, growth, class_cells)
            barrier()
            cells = number_classes(team, extent, settings, class_cells)
            barrier()
        totals = write_amounts(
            team,
            node.start,
            node.stop,
            node,
            extent,
            cells,
            class_cells,
            binned.has_categories,
            growth,
            settings,
        )
        has_totals = is_sparse(binned) and cells > 2
        if has_totals:
            total_classes(team, node, cells, work.histograms[item], growth)
        while has_sets or (team.scratch[GAIN] == CONSTANT and drawn < n_features):
            if not has_sets:
                first = drawn
                drawn = min(drawn + settings.max_features, n_features)
                shuffle_features(team, node.key, first, drawn, features)
            _search_histograms(
                team,
                node,
                totals,
                first,
                without_zeros(
                    team, node, first, drawn, settings.max_features, features, notes, binned
                ),
                has_sets,
                capacity,
                item,
                findings,
                binned,
                growth,
                settings,
                work,
            )
            has_sets = False
            barrier()
        for code in range(extent.low + team.lane, (extent.high + 1) * has_classes, team.width):
            class_cells[u64(code)] = u64(0)
        for cell in range(team.lane, cells * i64(has_totals), team.width):
            work.histograms[item, u64(cells * SLOTS + cell)] = u64(0)
    unshuffle_features(team, drawn, features)
    return cells


class Subtrees(NamedTuple):
    #: The nodes to grow. A team takes every ``len(findings)``-th.
    roots: Array
    #: If it has rows, only the roots are split, and each puts its children in two of them.
    children: Array
    #: Zeros: two cells for each team and feature.
    findings: Array
    #: The counters of a team.
    capacity: int


@team_kernel(_SCRATCH_CELLS, np.int64, max_width=WARP)
def _grow_subtrees(
    item: int,
    team: Team,
    subtrees: Subtrees,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Grow the subtrees of one team's share of the roots."""
    best = team.scratch
    findings = subtrees.findings[item]
    for feature in range(team.lane, work.features.shape[1], team.width):
        work.features[item, feature] = feature
    for word in range(team.lane, SET_WORDS, team.width):
        best[MARKS + word] = 0
    for root in range(item, subtrees.roots.shape[0], subtrees.findings.shape[0]):
        barrier()
        for column in range(team.lane, ROUND, team.width):
            best[_STACK + column] = subtrees.roots[root, column]
        height = 1
        while height > 0:
            barrier()
            if team.lane == 0:
                best[GAIN] = CONSTANT
            height -= 1
            node = load_node(team.scratch, _STACK + ROUND * height)
            extent = measure(team, node.start, node.stop, node, growth, settings)
            barrier()
            decrease = -1.0
            if not is_leaf(node, extent, settings) and subtrees.roots[root, ROUND] >= 0:
                cells = _search(
                    team,
                    node,
                    extent,
                    subtrees.capacity,
                    item,
                    findings,
                    binned,
                    growth,
                    settings,
                    work,
                )
                decrease = impurity_decrease(best, cells, node, extent, growth, settings)
            if decrease < settings.min_decrease:
                if team.lane == 0:
                    record_leaf(node, extent, growth)
                continue
            ranks = binned.ranks[u64(item if is_sparse(binned) else best[FEATURE])]
            if is_sparse(binned):
                if team.lane == 0:
                    best[CUT_SLOT] = -1  # no slots are stored
                write_ranks(team, node, best[FEATURE], ranks, work.notes[item], binned, growth)
            left = node.start
            right = node.stop - 1
            if team.width > 1:
                n_left, n_right = count_sides(
                    team, node.start, node.stop, node, best, ranks, binned, growth
                )
                before = team_scan(team, n_left << 32 | n_right)
                left += before >> 32
                right -= before & WEIGHT_MASK
            middle, below, above = move_rows(
                team, node.start, node.stop, left, right, node, best, ranks, binned, growth
            )
            barrier()
            if team.lane == 0:
                record_split(node, middle, below, above, decrease, best, binned, growth, settings)
            larger = i64(2 * middle <= node.start + node.stop)
            for turn in range(2):
                child = child_of(node, middle, larger ^ turn)
                if child.stop - child.start == 1:
                    if team.lane == 0:
                        entry = growth.entries[child.depth & 1, u64(child.start)]
                        weight = weight_of(entry, node.tree, growth, settings)
                        code = code_of(entry)
                        extent = Extent(weight, rows_in(entry, settings), code, code)
                        record_leaf(child, extent, growth)
                elif subtrees.children.shape[0] > 0:
                    if team.lane == 0:
                        store_node(subtrees.children[2 * root + turn], 0, child)
                else:
                    if team.lane == 0:
                        store_node(team.scratch, _STACK + ROUND * height, child)
                    height += 1


@cache
def subtree_kernel(capacity: int) -> Kernel:
    return replace(_grow_subtrees, n_tallies=capacity)

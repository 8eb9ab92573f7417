"""Build a Treelite model from a forest, a whole array of each tree at a time."""

from typing import Any

import numpy as np

from .nodes import Nodes, Sizes

# Treelite's numbers for a leaf's, a threshold's and a set's node, and for the comparison <=.
_LEAF, _BY_THRESHOLD, _BY_SET = range(3)
_AT_MOST = 3


def _stumps(n_trees: int, n_features: int, n_outputs: int, is_classifier: bool) -> Any:
    from treelite import model_builder

    n_targets, n_classes = (1, n_outputs) if is_classifier else (n_outputs, 1)
    task = "kMultiClf" if n_classes > 1 else "kRegressor"
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(
            n_features, task, True, n_targets, [n_classes] * n_targets, (n_targets, n_classes)
        ),
        tree_annotation=model_builder.TreeAnnotation(
            n_trees, [-(n_targets > 1)] * n_trees, [-(n_classes > 1)] * n_trees
        ),
        postprocessor=model_builder.PostProcessorFunc(
            "identity_multiclass" if n_classes > 1 else "identity"
        ),
        base_scores=[0.0] * n_outputs,
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * n_outputs if n_outputs > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _ranges(name: str, items: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    ends = np.cumsum(counts).astype(np.uint64)
    return {name: items, f"{name}_begin": ends - counts.astype(np.uint64), f"{name}_end": ends}


def treelite_model(forest: Any, nodes: Nodes, sizes: Sizes | None) -> Any:
    values, (left, right) = nodes.leaf_values(as_votes=forest._votes), nodes.children()
    n_outputs, known = values.shape[1], dict[str, np.ndarray]()
    model = _stumps(nodes.trees.n_trees, forest.n_features_in_, n_outputs, nodes.n_classes > 0)
    if sizes is not None:
        nodes.filled(sizes, is_entropy=False)
        everyone = np.ones(len(values), np.uint8)
        known = {"data_count": sizes.rows.astype(np.uint64), "data_count_present": everyone}
        known |= {"sum_hess": sizes.weights, "sum_hess_present": everyone}
    columns: dict[str, Any] = known | {
        "node_type": np.select(
            [nodes.is_set, nodes.is_split], [_BY_SET, _BY_THRESHOLD], _LEAF
        ).astype(np.int8),
        "cleft": left.astype(np.int32),
        "cright": right.astype(np.int32),
        "split_index": np.where(nodes.is_split, nodes.features, -1).astype(np.int32),
        "default_left": (nodes.missing_right == 0).astype(np.uint8),
        "leaf_value": values[:, 0] * (n_outputs == 1),
        "threshold": nodes.numbers * nodes.is_split,
        "cmp": (_AT_MOST * (nodes.is_split & ~nodes.is_set)).astype(np.int8),
        # A set lists the categories that part from the missing values.
        "category_list_right_child": (nodes.missing_right == 0).astype(np.uint8),
    }
    for number, own in enumerate(nodes.each_tree()):
        is_set, has_vector = nodes.is_set[own], ~nodes.is_split[own] & (n_outputs > 1)
        words = nodes.trees.sets[nodes.numbers[own][is_set].astype(int)]
        bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
        is_listed, counts = bits[:, 1:] == nodes.missing_right[own][is_set, None], is_set * 0
        counts[is_set] = is_listed.sum(axis=1)
        fields = {name: column[own] for name, column in columns.items()}
        fields |= _ranges("leaf_vector", values[own][has_vector].ravel(), has_vector * n_outputs)
        fields |= _ranges("category_list", np.nonzero(is_listed)[1].astype(np.uint32), counts)
        fields["num_nodes"] = np.array([len(is_set)], np.int32)
        fields["has_categorical_split"] = np.array([is_set.any()], np.uint8)
        accessor = model.get_tree_accessor(number)
        for name, field in fields.items():
            if len(field):
                accessor.set_field(name, np.ascontiguousarray(field))
    return model

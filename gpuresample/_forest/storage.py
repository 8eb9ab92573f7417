"""The saved form of a forest: a NumPy .npz archive with a JSON header, and no pickle inside."""

import json
import os
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .bags.weighted import BagWeights
from .inputs.columns import split_as_sets
from .layout import MAX_CATEGORIES, MAX_COLUMNS, MAX_ROWS
from .saved_nodes import find_fault, from_saved, to_saved
from .trees import Trees

FORMAT_VERSION = 2
_MAGIC = "gpuresample forest"
# Fitted attributes that are numbers or strings, and those that are arrays.
_SCALARS = {"n_features_in_": int, "_key": int, "_n_rows": int, "_n_draws": int, "_checksum": str}
_TREES = ["_nodes", "_roots", "_sets", "_shares"]
_ARRAYS = [*_TREES, "_importance_sums", "_units", "_weights", "classes_", "feature_names_in_"]
_ARRAYS += ["oob_decision_function_", "oob_prediction_"]
BAG_WEIGHTS = [f"_bag_{name}" for name in BagWeights._fields]
_LEAVES = ["_leaf_sizes", "_leaf_spreads"]
_ARRAYS += [*BAG_WEIGHTS, *_LEAVES, "_training_leaves", "_training_targets"]
_KINDS = "classifier", "regressor", "quantile regressor"
#: What a forest may lack. Version 1 has only the first two.
ABSENT: dict[str, Any] = dict.fromkeys(
    ["_units", "_weights", "_column_names", *BAG_WEIGHTS, *_LEAVES]
) | {
    "_ordinal": [],
    "_ignores_groups": False,
}
# Parameters that may be dicts, whose keys JSON would turn into strings.
_BY_CLASS = ("class_weight", "max_samples")


def bag_weights(fitted: Mapping[str, Any]) -> BagWeights | None:
    arrays = [fitted[name] for name in BAG_WEIGHTS]
    return None if arrays[0] is None else BagWeights(*arrays)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if np.iterable(value) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(
        f"A forest with the label, category or parameter {value!r} cannot be saved without pickle. "
        "Use strings or numbers, or pickle the forest."
    )


def write(path: Any, kind: str, params: dict[str, Any], fitted: dict[str, Any]) -> None:
    params = params | {"oob_score": bool(params["oob_score"]), "device": None}
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None  # the key that it gave is saved
    params |= {k: list(params[k].items()) for k in _BY_CLASS if isinstance(params.get(k), dict)}
    arrays = {name: fitted[name] for name in _ARRAYS if fitted.get(name) is not None}
    arrays["_nodes"] = to_saved(arrays["_nodes"])
    header = {
        "format": _MAGIC,
        "version": fitted["_format"],
        "kind": kind,
        "params": params,
        "scalars": {name: fitted[name] for name in _SCALARS},
        "arrays": sorted(name for name in arrays if not arrays[name].dtype.hasobject),
        "oob_score": fitted.get("oob_score_"),
        "categories": [[j, list(numbers.items())] for j, numbers in fitted["_categories"].items()],
        "ordinal": fitted["_ordinal"],
        "column_names": fitted["_column_names"],
        "ignores_groups": fitted["_ignores_groups"],
        "objects": {
            name: arrays.pop(name) for name in list(arrays) if arrays[name].dtype.hasobject
        },
    }
    text = np.frombuffer(json.dumps(header, default=_plain).encode(), np.uint8)
    target = Path(path).resolve()
    target.parent.stat()  # so that a missing folder is reported by its own name
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        partial = Path(folder, target.name)
        with partial.open("wb") as file:
            np.savez(file, header=text, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)


def read(path: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the kind, the parameters and the fitted attributes, all checked."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {
                    name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()
                }
            header = json.loads(arrays.pop("header").tobytes())
            if header["format"] != _MAGIC:
                raise ValueError("it is another kind of archive")
            if not header["version"] > FORMAT_VERSION:
                return _contents(header, arrays)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            SyntaxError,
            tokenize.TokenError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is not a saved forest: {error}.") from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this gpuresample reads up to "
        f"{FORMAT_VERSION}. Upgrade gpuresample."
    )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError("it is compressed")  # so that a small file cannot claim much memory
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if (
            np.prod(shape, dtype=object) * dtype.itemsize
            != archive.getinfo(name).file_size - member.tell()
        ):
            raise ValueError(f"{name} has the wrong size")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _contents(
    header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    if sorted(arrays) != header["arrays"]:
        raise ValueError("an array is missing")
    arrays |= {name: np.array(values, object) for name, values in header["objects"].items()}
    fitted: dict[str, Any] = ABSENT | {"_format": header["version"]}
    if header["version"] > 1:
        fitted["_ignores_groups"] = bool(header["ignores_groups"])
        fitted |= {"_ordinal": header["ordinal"], "_column_names": header["column_names"]}
    fitted |= {name: arrays[name] for name in _ARRAYS if name in arrays}
    fitted |= {name: header["scalars"][name] for name in _SCALARS}
    fitted["_categories"] = {j: dict(pairs) for j, pairs in header["categories"]}
    if header["oob_score"] is not None:
        fitted["oob_score_"] = header["oob_score"]
    params = dict(header["params"])
    params |= {k: dict(params[k]) for k in _BY_CLASS if isinstance(params.get(k), list)}
    kind = header["kind"]
    if kind not in _KINDS or ("classes_" in fitted, "_training_leaves" in fitted) != (
        kind == _KINDS[0],
        kind == _KINDS[2],
    ):
        raise ValueError("it is of no known kind")
    return header["kind"], params, restored(fitted)


def restored(fitted: dict[str, Any]) -> dict[str, Any]:
    """Check saved attributes, and return them as a forest holds them."""
    if any(type(fitted[name]) is not kind for name, kind in _SCALARS.items()):
        raise ValueError("a size has the wrong type")
    n, p, units, categories = (
        fitted[k] for k in ("_n_rows", "n_features_in_", "_units", "_categories")
    )
    n_classes = len(fitted.get("classes_", ()))
    n_targets = 0 if n_classes else np.shape(fitted["_shares"])[-1]
    shapes: dict[str, tuple[int, ...]] = {
        "_importance_sums": (p,),
        "feature_names_in_": (p,),
        "_units": (n,),
        "_weights": (n,),
    }
    shapes |= {
        "oob_prediction_": (n, n_targets) if n_targets else (n,),
        "_training_leaves": (np.size(fitted["_roots"]) - 1, n),
        "_training_targets": (n,),
        "_leaf_sizes": ((len(fitted["_nodes"]) + np.size(fitted["_roots"]) - 1) // 2, 2),
        "oob_decision_function_": (n, n_classes),
        "classes_": (max(n_classes, 1),),
    }
    if any(
        fitted.get(name) is not None and fitted[name].shape != shape
        for name, shape in shapes.items()
    ):
        raise ValueError("its arrays disagree in size")
    if not (
        0 < n <= MAX_ROWS
        and 0 < p < MAX_COLUMNS
        and 0 <= fitted["_key"] < 2**64
        and 0 <= fitted["_n_draws"] <= n
    ):
        raise ValueError("a size is out of range")
    if units is not None and not (
        units.dtype == np.int32 and units.min() >= 0 and 0 < units.max() <= n
    ):
        raise ValueError("its groups are wrong")
    if (by_weight := bag_weights(fitted)) is not None and (fault := by_weight.fault(n)):
        raise ValueError(fault)
    sets = split_as_sets(categories, fitted["_ordinal"])
    numbers = [number for j in sets for number in categories[j].values()]
    if not (set(categories) <= set(range(p)) and set(numbers) <= set(range(MAX_CATEGORIES))):
        raise ValueError("its categories are wrong")
    if fault := find_fault(
        Trees(*(fitted[name] for name in _TREES)), p, sets, n_classes, n_targets
    ):
        raise ValueError(fault)
    if (sizes := fitted["_leaf_sizes"]) is not None and not (
        (sizes > 0).all()
        and np.shape(fitted["_leaf_spreads"])
        == (np.count_nonzero(sizes[:, 1] > 1) * (not n_classes),)
    ):
        raise ValueError("its leaves' sizes are wrong")
    if (leaves := fitted.get("_training_leaves")) is not None and not (
        leaves.dtype == np.int32
        and leaves.min() >= 0
        and (leaves.max(axis=1) < np.diff(fitted["_roots"])).all()
        and np.isfinite(fitted["_training_targets"]).all()
    ):
        raise ValueError("its training rows are wrong")
    return fitted | {"_nodes": from_saved(fitted["_nodes"], fitted["_roots"])}

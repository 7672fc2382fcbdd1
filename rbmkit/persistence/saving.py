"""What every estimator's file holds: its class, its settings and its column names."""

import os
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rbmkit.io import archive
from rbmkit.io.archive import FilePath, require


def plain_label(label: Any) -> Any:
    """A column's name or a category. One that JSON has no type for is kept as its text."""
    if isinstance(label, tuple):
        return [plain_label(part) for part in label]
    label = label.item() if isinstance(label, np.generic) else label
    return label if label is None or isinstance(label, str | int | float) else str(label)


def label_from(saved: Any) -> Any:
    require(saved is None or isinstance(saved, str | int | float | list), "label")
    return tuple(map(label_from, saved)) if isinstance(saved, list) else saved


def plain_setting(value: Any) -> Any:
    """A generator is left out. Any other object becomes a remark, which `fit` then refuses."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return plain_label(value)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {"pairs": [[plain_label(key), plain_setting(item)] for key, item in value.items()]}
    if isinstance(value, Collection):
        return [plain_setting(item) for item in value]
    return f"<a {type(value).__name__}, which was not saved>"


def _setting_from(saved: Any) -> Any:
    if isinstance(saved, dict):
        return {label_from(key): item for key, item in saved["pairs"]}
    return saved


class Saves:
    """An estimator gives its own part of the file by `_contents`, and takes it by `_restore`."""

    _SAVED_AS: str

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, for `rbmkit.load`. A failure leaves any old file."""
        archive.write(path, self._tree())

    def _tree(self: Any) -> dict[str, Any]:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return {
            "estimator": self._SAVED_AS,
            "settings": {k: plain_setting(v) for k, v in self.get_params(deep=False).items()},
            "feature_names": None if names is None else names.tolist(),
            **self._contents(),
        }

    @classmethod
    def _of_tree(cls, tree: Mapping[str, Any]) -> Self:
        estimator: Any = cls(**{k: _setting_from(v) for k, v in tree["settings"].items()})
        estimator._restore(tree)
        if (names := tree["feature_names"]) is not None:
            require(len(names) == estimator.n_features_in_, "number of names")
            require(all(isinstance(name, str) for name in names), "name")
            estimator.feature_names_in_ = np.array(names, object)
        restored: Self = estimator
        return restored


def numbers_of(estimator: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of these fitted attributes that it has."""
    return {name: getattr(estimator, name) for name in names if hasattr(estimator, name)}


def restore_numbers(estimator: Any, saved: Mapping[str, Any], names: Collection[str]) -> None:
    for name, value in saved.items():
        require(name in names and isinstance(value, int | float | np.ndarray), "attribute")
        setattr(estimator, name, value)

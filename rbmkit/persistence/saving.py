"""What the model files and the pickles of all estimators have in common."""

import os
from collections.abc import Collection, Mapping
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rbmkit.io import archive
from rbmkit.io.archive import require
from rbmkit.io.files import FilePath

PICKLE_VERSION = 2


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
    """A generator is left out. Any other object becomes a note, which `fit` then refuses."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return plain_label(value)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "adj"):
        # A NetworkX graph would list only its nodes.
        value = list(value.edges())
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
    """Gives an estimator ``save``, and pickles that later versions can open.

    A subclass adds its own part to a file by `_contents` and `_restore`, and replaces internal
    objects in a pickle by `_to_plain` and `_from_plain`.
    """

    _SAVED_AS: str
    # The fitted attributes that a file holds as they are.
    _SAVED_ATTRIBUTES: tuple[str, ...] = ()

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, for `rbmkit.load`. A failure leaves any old file."""
        archive.write(path, self._tree())

    def _tree(self: Any) -> dict[str, Any]:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        attributes = {k: getattr(self, k) for k in self._SAVED_ATTRIBUTES if hasattr(self, k)}
        return {
            "estimator": self._SAVED_AS,
            "settings": {k: plain_setting(v) for k, v in self.get_params(deep=False).items()},
            "feature_names": None if names is None else names.tolist(),
            **({"attributes": attributes} if self._SAVED_ATTRIBUTES else {}),
            **self._contents(),
        }

    @classmethod
    def _of_tree(cls, tree: Mapping[str, Any]) -> Self:
        estimator: Any = cls(**{k: _setting_from(v) for k, v in tree["settings"].items()})
        for name, value in tree["attributes"].items() if cls._SAVED_ATTRIBUTES else ():
            require(name in cls._SAVED_ATTRIBUTES, "attribute")
            require(isinstance(value, int | float | str | np.ndarray), "attribute")
            setattr(estimator, name, value)
        estimator._restore(tree)
        if (names := tree["feature_names"]) is not None:
            require(len(names) == estimator.n_features_in_, "number of names")
            require(all(isinstance(name, str) for name in names), "name")
            estimator.feature_names_in_ = np.array(names, object)
        restored: Self = estimator
        return restored

    def _to_plain(self, state: dict[str, Any]) -> None:
        """Replace the internal objects in a copy of ``__dict__`` by plain values."""

    def _from_plain(self, version: int) -> None:
        """Undo `_to_plain` on the attributes. Version 0 is a pickle of internal objects."""

    def __copy__(self) -> Self:
        # By default it would go through the plain state, and so copy every array.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_pickle_version": PICKLE_VERSION}  # type: ignore[dict-item]
        self._to_plain(state)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("_pickle_version", 0)) > PICKLE_VERSION:
            raise ValueError("This pickle is from a later version of rbmkit. Upgrade rbmkit.")
        # A parameter that was added after the pickle was made takes its default.
        base = next(kind for kind in type(self).__mro__ if "_SAVED_AS" in vars(kind))
        parameters = signature(base).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        super().__setstate__(defaults | state)  # type: ignore[misc]
        vars(self).pop("_pickle_version", None)
        self._from_plain(version)

"""What the estimators that are one RBM share: their public arrays, and how those are stored."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import inf
from operator import is_
from typing import Any, cast

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.core.memory import require_training_memory
from rbmkit.core.params import Params, check_range
from rbmkit.estimators.base import BaseMachine, numbers_from
from rbmkit.inference.cache import Inference
from rbmkit.models.rbm import devices
from rbmkit.models.rbm.defaults import usual_units
from rbmkit.models.rbm.distributed.client import usable_device
from rbmkit.models.rbm.inference import RbmInference
from rbmkit.models.rbm.native import NativeModel, native_model
from rbmkit.persistence import legacy_pickles, model_files, pickles
from rbmkit.training.state import FittedState

legacy_pickles.restore_lost_names()

PARAM_NAMES = ("components", "intercept_visible", "intercept_hidden")


def params_from(components: Any, intercept_visible: Any, intercept_hidden: Any) -> Params:
    """From arrays that are shaped as the fitted attributes, which is checked."""
    W, b, c = map(numbers_from, PARAM_NAMES, (components, intercept_visible, intercept_hidden))
    if W.ndim != 2 or not W.size or (c.shape, b.shape) != (W.shape[:1], W.shape[1:]):
        is_transposed = (b.shape, c.shape) == (W.shape[:1], W.shape[1:]) and W.size
        raise ValueError(
            f"components has shape {W.shape}, intercept_visible {b.shape} and intercept_hidden "
            f"{c.shape}. They must be (n_hidden, n_visible), (n_visible,) and (n_hidden,)"
            + (": transpose components." if is_transposed else ".")
        )
    return Params(W.T, b, c)


class RestrictedMachine(BaseMachine):
    """Its public weights and biases are views of the kernels' arrays, and users may edit them."""

    _padded: PaddedParams

    def _set_model(self, params: Params, state: FittedState) -> None:
        params = PaddedParams.copy_of(params)
        self.components_, self.intercept_visible_, self.intercept_hidden_ = params.attributes
        self._padded = params
        self._set_state(state)

    def _model(self, kernels: Kernels | None = None) -> NativeModel:
        return native_model(*self._model_parts(kernels))

    def _own_inference(self, general: Inference) -> RbmInference:
        own = RbmInference(**vars(general))
        model = cast("NativeModel", own.model)
        return replace(
            own, place=partial(devices.for_chains, self._argument("device", "cpu"), model)
        )

    def _argument(self, name: str, default: Any = None) -> Any:
        value = super()._argument(name, default)
        return usable_device(value) if name == "device" and value == "dask" else value

    def _require_memory(self, n_units: int) -> None:
        is_here = self._argument("device", "cpu") != "dask"
        optimizer = self._argument("optimizer", "adam") if is_here else "sgd"
        n_hidden = self._chosen("n_components") or usual_units(n_units, inf)
        require_training_memory(n_units * n_hidden, True, optimizer)

    def _params(self) -> Params:
        """The parameters as the public attributes now have them. Users may have replaced those."""
        arrays = self.components_, self.intercept_visible_, self.intercept_hidden_
        if all(map(is_, arrays, self._padded.attributes)):
            return self._padded
        params = params_from(*arrays)
        if params.n_visible != self._padded.n_visible:
            raise ValueError(
                f"components_ now has {params.n_visible} columns, but the model was fitted on "
                f"{self._padded.n_visible}. Make a new model of the arrays with RBM.from_params."
            )
        own = self._padded
        return replace(params, visible_extras=own.visible_extras, hidden_extras=own.hidden_extras)

    def _contents(self) -> dict[str, Any]:
        check_range(params := self._params())
        return model_files.machine_tree(params, self._state)

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self._set_model(*model_files.machine_from(tree, self._layer_for))

    def _to_plain(self, state: dict[str, Any]) -> None:
        if not self.__sklearn_is_fitted__():
            return
        state["_machine"] = pickles.machine_state(state.pop("_padded"), state.pop("_state"))
        for name, view in zip(PARAM_NAMES, self._padded.attributes, strict=True):
            if state[f"{name}_"] is view:
                del state[f"{name}_"]

    def _from_plain(self, version: int) -> None:
        if "_machine" in (own := self.__dict__):
            self._padded, self._state = pickles.machine_from(own.pop("_machine"), self._layer_for)
        elif version == 0 and "_memory" in own:
            self._state = legacy_pickles.translate(own.pop("_memory"))
        if self.__sklearn_is_fitted__():
            for name, view in zip(PARAM_NAMES, self._padded.attributes, strict=True):
                own.setdefault(f"{name}_", view)
        super()._from_plain(version)

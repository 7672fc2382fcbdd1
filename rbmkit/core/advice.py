"""Advice on training, which names only the parameters that the user's estimator has."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """For an estimator with these ``parameters``, which was trained by ``method``."""

    parameters: Collection[str] = ()
    method: str = ""
    could_use_trajectory: bool = False

    def either(self, **cures: str) -> str:
        """One sentence of the cures, which are keyed by the parameter that each one changes."""
        own = [cure for name, cure in cures.items() if cure and name in self.parameters]
        sentence = ", or ".join(own)
        return sentence and f"{sentence[0].upper()}{sentence[1:]}."

    @property
    def for_modes(self) -> str:
        """For a model whose modes are badly weighed. It names no setting that is in use."""
        is_sml = self.method == "sml"
        return self.either(
            sampler="train with sampler='trajectory'" if self.could_use_trajectory else "",
            method="" if is_sml else "train with method='sml'",
            weight_decay="raise weight_decay",
            n_components="lower n_components" if is_sml else "",
        )

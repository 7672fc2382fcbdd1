"""How the stages of a deep model's training differ from the fit of an RBM on the same rows."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Stage:
    """Factors, each of which applies only if the user has left the setting to it.

    Attributes
    ----------
    time : float
        The stage's weight in the division of ``max_time``.
    passes : float
        Of ``n_iter``, if that is a number.
    work : float
        Of the updates that an RBM of the stage's size gets by default.
    rate, decay : float
        Of the learning rate and the weight decay of an RBM on the data. Hidden states are drawn
        anew in each pass, so their entropy says nothing of how soon a layer overfits.
    rate_scale : float
        The rate is at most this over the root of the number of weights between hidden layers.
        Adam moves each weight about equally far, so their noise adds up.
    """

    time: float
    passes: float
    work: float
    rate: float = 1.0
    decay: float = 1.0
    rate_scale: float = inf


@dataclass(frozen=True)
class Stages:
    """The first RBM, each one above it, and all layers together."""

    first: Stage
    upper: Stage
    last: Stage

    def share_of_time(self, stage: Stage, depth: int) -> float:
        return stage.time / (self.first.time + (depth - 1) * self.upper.time + self.last.time)


BOLTZMANN_STAGES = Stages(
    first=Stage(time=0.2, passes=1.0, work=1.0),
    upper=Stage(time=0.07, passes=0.25, work=0.5, decay=0.5, rate_scale=6.0),
    last=Stage(time=0.73, passes=1.0, work=4.0, rate=0.5, decay=0.5),
)
BELIEF_STAGES = Stages(
    first=Stage(time=0.18, passes=1.5, work=1.0),
    upper=Stage(time=0.12, passes=0.4, work=1.5, decay=0.5, rate_scale=8.0),
    last=Stage(time=0.7, passes=1.0, work=3.0, rate=0.5, decay=0.5, rate_scale=3.0),
)

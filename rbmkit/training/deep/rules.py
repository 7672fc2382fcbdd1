"""How the stages of a deep model's training differ from the fit of an RBM on the same rows."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Stage:
    """How one stage of training scales the settings of an RBM.

    A learning rate or a weight decay that the user has set is never scaled.

    Attributes
    ----------
    time : float
        The stage's weight in the division of ``max_time``.
    passes : float
        The stage makes this many times ``n_iter`` passes, if that is a number.
    work : float
        Otherwise it takes this many times the updates of an RBM of its size.
    rate, decay : float
        Factors on the learning rate and the weight decay of an RBM on the data. The data set them
        for every stage, as hidden states are drawn anew in each pass and overfit no sooner.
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

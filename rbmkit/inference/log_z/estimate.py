"""The result of every estimator of log Z."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class LogZ:
    """An estimate of the log partition function, in nats.

    Attributes
    ----------
    value : float
    stderr : float
        The standard error of ``value``; 0 for an exact sum. Believe it only if ``reliable``.
    forward : float
        The estimate from chains that start at the base alone. It tends to be too low.
    reverse : float or None
        The estimate from chains that start at the model alone. It tends to be too high.
    ess : float
        The effective sample size; infinite for an exact sum.
    method : str
        ``"exact"``, ``"ais"``, ``"importance"`` or ``"bridge"``.
    reliable : bool
        Whether the estimate passed every check.
    message : str
        What went wrong and what to do, or what is unusual about the model. Mostly empty.
    """

    value: float
    stderr: float
    forward: float
    reverse: float | None
    ess: float
    method: str
    reliable: bool
    message: str = ""
    # A digest of the parameters, so that one model cannot be scored with another's log Z.
    _owner: bytes | None = field(default=None, repr=False, compare=False)

    def __float__(self) -> float:
        return self.value

"""Log-likelihoods and log Z: in training, by the length of annealing, and between models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rbmkit.estimators.comparison import check_comparable
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.scores import Score, measure
from rbmkit.plot.figures import new_figure, short_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ANNEALING_STEPS = (16, 64, 256, 1024)
_ANNEALING_CHAINS = 64


def learning_curve(model: DensityModel) -> "Figure":
    """The log-likelihoods of ``history_``, with the standard error of log Z.

    If the fit did not follow them, it shows the pseudo-log-likelihood.
    """
    check_is_fitted(model)
    history = getattr(model, "history_", None)
    if not history or not len(history["updates"]):
        raise ValueError("The model has no history, as it was never trained. Fit it first.")
    figure, axes = new_figure(8, 3.6)
    curves = {"log_likelihood": "training rows", "validation_log_likelihood": "validation rows"}
    curves = {name: label for name, label in curves.items() if np.isfinite(history[name]).any()}
    for name, label in curves.items():
        axes.errorbar(
            history["updates"],
            history[name],
            history["log_z_stderr"],
            marker=".",
            capsize=2,
            label=label,
        )
    if not curves and "pseudo_log_likelihood" not in history:
        raise ValueError("The fit was too short to follow the likelihood. Raise n_iter.")
    if not curves:
        axes.plot(history["updates"], history["pseudo_log_likelihood"], ".-", label="training rows")
    axes.axvline(model.n_updates_, color="grey", linestyle=":", label="the model that was kept")
    measured = "log-likelihood" if curves else "pseudo-log-likelihood"
    axes.set(title="Learning curve", xlabel="updates", ylabel=f"{measured} (nats)")
    axes.legend()
    return figure


def annealing(model: DensityModel) -> "Figure":
    """Estimates of log Z from ever longer annealing, each way, beside the one that `score` uses.

    Forward ones should rise and reverse ones fall, until both meet it.
    """
    found = [
        model.log_partition("ais", n_steps=n, n_chains=_ANNEALING_CHAINS) for n in _ANNEALING_STEPS
    ]
    used = model.log_partition()
    (figure, axes) = new_figure(8, 3.6)
    axes.plot(_ANNEALING_STEPS, [z.forward for z in found], "^--", label="forward")
    axes.plot(_ANNEALING_STEPS, [z.reverse for z in found], "v--", label="reverse")
    values = [z.value for z in found]
    errors = [2 * z.stderr for z in found]
    axes.errorbar(_ANNEALING_STEPS, values, errors, fmt="o", capsize=3, label="joined, ± 2 errors")
    axes.axhline(used.value, color="grey", label=f"used by score ({used.method})")
    axes.axhspan(
        used.value - 2 * used.stderr, used.value + 2 * used.stderr, color="grey", alpha=0.2
    )
    axes.set(title="Annealing", xscale="log", xlabel="temperatures", ylabel="log Z (nats)")
    axes.set_xticks(_ANNEALING_STEPS, _ANNEALING_STEPS)
    axes.minorticks_off()
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend()
    return figure


def comparison(models: Mapping[str, DensityModel], X: Any) -> "Figure":
    """The score of each named model on X, with two standard errors of log Z and of the rows.

    The rows' error is common to all, so `rbmkit.compare` can tell apart models whose bars overlap.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict from names to fitted models, such as {'sml': rbm}.")
    check_comparable(models, X)
    return ranking({name: measure(model, X) for name, model in models.items()})


def ranking(named: Mapping[str, Score]) -> "Figure":
    scores = named.values()
    figure, axes = new_figure(8, 1.4 + 0.4 * len(scores))
    means = [s.log_likelihood for s in scores]
    errors = [2 * s.stderr for s in scores]
    axes.errorbar(means, range(len(scores)), xerr=errors, fmt="o", capsize=4)
    names = [short_text(k if s.reliable else f"{k} (not reliable)") for k, s in named.items()]
    axes.set_yticks(range(len(scores)), names)
    axes.set(
        title="Comparison",
        xlabel="log-likelihood (nats a row); higher is better",
        ylim=(len(scores) - 0.5, -0.5),
    )
    return figure

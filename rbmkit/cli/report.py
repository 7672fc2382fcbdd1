"""The report: one self-contained HTML page with the scores and pictures of some models."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from rbmkit import plot
from rbmkit.cli.descriptions import describe_columns
from rbmkit.cli.differences import differences
from rbmkit.cli.fill_quality import HEADER, quality_in_turns, verdict
from rbmkit.data.alphabets import is_alignment
from rbmkit.estimators.density import ConditionalModel, DensityModel, ShallowModel
from rbmkit.estimators.inspection import method_of, schema_of
from rbmkit.estimators.scores import measure
from rbmkit.inference.fit_check import MIN_ROWS
from rbmkit.io.files import replacing
from rbmkit.plot import figures
from rbmkit.plot.scores import ranking
from rbmkit.versions import __version__

COMPARED_ROWS = 5000
FILLED_ROWS = 1000
# Of a wide table, fewer rows are filled: as many as have so many cells.
FILLED_CELLS = 10_000

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rbmkit report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: #fff; overflow-wrap: break-word }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #ddd }
td:nth-child(3) { overflow-wrap: anywhere }
figure { margin: 2rem 0 } img { width: 100% } figcaption, footer { color: #555 }
.warning { background: #fff3cd; padding: .6rem }
</style></head><body>
<h1>rbmkit report</h1>"""


def require_matplotlib() -> None:
    """Fail early if matplotlib is not installed, and select a back end that needs no screen."""
    figures.pyplot().switch_backend("agg")


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _picture(figure: Any, caption: str) -> str:
    """A figure as an inline SVG image."""
    pyplot = figures.pyplot()
    content = io.BytesIO()
    # Text stays text, and the browser has fonts for scripts that matplotlib lacks.
    with pyplot.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg", metadata={"Date": None})
    pyplot.close(figure)
    source = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    image = f'<img src="{source}" alt="{caption}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _architecture(model: Any) -> tuple[str, str]:
    """How the model was trained, and its hidden units."""
    if not hasattr(model, "method"):
        return type(model).__name__, ", ".join(str(len(W)) for W in model.components_)
    return method_of(model), str(len(getattr(model, "components_", ())))


def _scores(models: Mapping[str, DensityModel], X: Any, which: str) -> Iterator[str]:
    """The HTML of the table of scores, of any warnings, and of the ranking."""
    scores = {name: measure(model, X) for name, model in models.items()}
    rows = []
    for name, score in scores.items():
        plain = score.independent_log_likelihood
        model = models[name]
        mean = f"{score.log_likelihood:.2f} ± {score.stderr:.2f}"
        log_z = f"{score.log_z:.2f}"
        log_z += " (exact)" if score.log_z_method == "exact" else f" ± {score.log_z_stderr:.2f}"
        baseline = "" if plain is None else f"{plain:.2f}"
        gain = (
            "" if plain is None else f"{score.log_likelihood - plain:.2f} ± {score.gain_stderr:.2f}"
        )
        rows.append([name, *_architecture(model), mean, baseline, gain, log_z])
    yield (
        f"<p>The log-likelihood is the mean over {score.rows:,} {escape(which)}, in nats, with its "
        "standard error. Higher is better. A model has learned something if it beats independent "
        "columns, and a gain of 1 makes a typical row 2.7 times as likely. The gain's error is "
        "smaller, as both score the same rows.</p>"
    )
    header = ["model", "method", "hidden units", "log-likelihood", "independent", "gain", "log Z"]
    yield _table(header, rows)
    for name, model in models.items():
        if message := model.log_partition().message:
            yield f'<p class="warning">{escape(name)}: {escape(message)}</p>'
    if len(models) > 1:
        yield _picture(ranking(scores), "The bars span two standard errors each way.")


def _fit_check(model: DensityModel, X: Any) -> Iterator[str]:
    """The HTML that sets samples beside the rows, if there are enough of those."""
    if X.shape[0] < 2 * MIN_ROWS:
        return
    check = model.check_fit(X, random_state=0)
    errors = {
        "means, in standard deviations": (check.mean_error, check.mean_noise),
        "covariances, as correlations": (check.covariance_error, check.covariance_noise),
        "shares of clusters": (check.share_error, check.share_noise),
    }
    rows = [[name, f"{error:.3f}", f"{noise:.3f}"] for name, (error, noise) in errors.items()]
    yield _table(["samples against rows", "difference", "what noise allows"], rows)
    if check.message:
        yield f'<p class="warning">{escape(check.message)}</p>'
    yield _picture(plot.components(model, X), "Samples should cover the rows' clusters evenly.")


def _differences(model: DensityModel, X: Any) -> Iterator[str]:
    found = "".join(f"<li>{escape(text)}</li>" for text in differences(model, X))
    yield "<h3>Where samples and rows differ</h3>"
    yield (
        f"<ul>{found}</ul>"
        if found
        else (f"<p>No column and no pair of columns differs clearly, in {len(X):,} rows.</p>")
    )


def _fills(model: ConditionalModel, X: Any, which: str) -> Iterator[str]:
    if found := quality_in_turns(model, X, 0):
        yield "<h3>How well each column is filled</h3>"
        yield (
            f"<p>Cells were hidden in {len(X):,} {escape(which)}, and filled in by the model. The "
            "error is the root mean square error, or the share of wrong labels; rows that the "
            "model was fitted on flatter it. The last column is the error of a constant fill. "
            f"{escape(verdict(found))}</p>"
        )
        yield _table(HEADER, (own.row() for own in found))


def _some_rows(X: Any, n_rows: int) -> Any:
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:n_rows])
    return X.iloc[rows] if hasattr(X, "iloc") else np.asarray(X[rows])


def _parameters(model: DensityModel) -> Iterator[str]:
    has_hidden = hasattr(model, "components_")
    has_letters = is_alignment(schema_of(model))
    if has_hidden and has_letters:
        yield _picture(plot.logo(model), "The weights of the strongest hidden unit.")
    elif has_hidden:
        yield _picture(plot.filters(model), "The weights of hidden units: red is +, and blue is −.")
    if isinstance(model, ShallowModel) and has_letters:
        yield _picture(plot.contact_map(model), "Strongly coupled columns tend to be in contact.")
    elif isinstance(model, ShallowModel) and not has_hidden:
        yield _picture(
            plot.coupling_network(model), "The columns that depend on each other directly."
        )


def _model(name: str, model: DensityModel, X: Any, which: str) -> Iterator[str]:
    """The HTML of one model's section."""
    yield f"<h2>{escape(name)}</h2>"
    columns = describe_columns(schema_of(model), X)
    yield _table(["column", "type", "values", "missing here"], map(dict.values, columns))
    yield _picture(plot.samples(model, X), "Rows drawn from the model should look like the data.")
    if not figures.image_shape(model, None):
        yield from _differences(model, _some_rows(X, COMPARED_ROWS))
    yield from _fit_check(model, X)
    # Wide matrices of bits are described as a whole.
    if len(columns) == model.n_features_in_ and isinstance(model, ConditionalModel):
        yield from _fills(
            model, _some_rows(X, min(FILLED_ROWS, FILLED_CELLS // len(columns) + 1)), which
        )
    yield from _parameters(model)
    if any(
        np.isfinite(x).any() for k, x in getattr(model, "history_", {}).items() if "likelihood" in k
    ):
        caption = "The score of some training rows should rise, and level off."
        if np.isfinite(model.history_["validation_log_likelihood"]).any():
            caption = (
                "The model overfits if the validation score falls as the training score rises."
            )
        yield _picture(plot.learning_curve(model), caption)
    yield _picture(plot.annealing(model), "Trust log Z if both directions meet at the grey line.")


def write_report(path: Path, models: Mapping[str, DensityModel], X: Any, which: str) -> None:
    """Write the page. ``which`` describes the rows of X, as in "held-out rows".

    The models must have passed `check_comparable`.
    """
    parts = [_HEAD, *_scores(models, X, which)]
    for name, model in models.items():
        parts += _model(name, model, X, which)
    parts.append(f"<footer>Made by rbmkit {__version__}.</footer></body></html>\n")
    with replacing(path) as file:
        file.write("\n".join(parts).encode())

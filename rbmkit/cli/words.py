"""``rbmkit words``: the commands that train and use a `LanguageModel`."""

from math import exp
from pathlib import Path
from typing import Any

import click

from rbmkit.cli import console, outputs
from rbmkit.cli.console import COUNT, FILE, model_argument, print_result
from rbmkit.io.sources import streamed_lines
from rbmkit.words import LanguageModel

text_argument = click.argument("text", type=FILE)
count_option = click.option("-n", "count", type=COUNT, default=10, help="How many to print.")


@click.group()
def words() -> None:
    """Next-word models. TEXT is a text file, gzipped or not, with a sentence on each line."""


@words.command()
@text_argument
@console.model_output
@click.option("--method", type=click.Choice(["nce", "negative_sampling", "softmax"]), default="nce")
@click.option("--size", "n_components", type=COUNT, default=128, help="The length of word vectors.")
@click.option("--context", "context_size", type=COUNT, default=8, help="Words in a context.")
@click.option("--noise-ratio", type=COUNT, default=25, help="Noise words per data word.")
@click.option("--min-count", type=COUNT, default=1, help="Rarer words become <unk>.")
@click.option("--epochs", type=COUNT, help="Passes over the text. Automatic by default.")
@console.seed_option
@console.encoding_option
@console.quiet_option
@console.json_option
def fit(text: Path, output: Path, seed: int, quiet: bool, as_json: bool, **given: Any) -> None:
    """Train a model on TEXT."""
    outputs.check_outputs([text], model=output)
    n_iter: Any = given.pop("epochs") or "auto"
    lines = streamed_lines(text, given.pop("encoding"))
    model = LanguageModel(n_iter=n_iter, random_state=seed, verbose=not quiet, **given)
    model.fit(lines).set_params(verbose=0).save(output)
    n_words = len(model.vocabulary_)
    print_result(as_json, {"model": output, "words": n_words}, f"{output}: {n_words:,} words")


@words.command()
@model_argument
@text_argument
@console.encoding_option
@console.json_option
def score(model: Path, text: Path, encoding: str | None, as_json: bool) -> None:
    """Compute the perplexity of TEXT. Lower is better."""
    mean = console.load_as(model, LanguageModel).score(streamed_lines(text, encoding))
    facts = {"perplexity": exp(-mean), "log_likelihood": mean}
    print_result(as_json, facts, f"perplexity: {exp(-mean):.2f}")


def _ranking(as_json: bool, found: dict[str, float]) -> None:
    print_result(as_json, found, "\n".join(f"{value:.4f}  {word}" for word, value in found.items()))


@words.command("next")
@model_argument
@click.argument("context")
@count_option
@console.json_option
def next_words(model: Path, context: str, count: int, as_json: bool) -> None:
    """List the likeliest words after CONTEXT, with their probabilities."""
    _ranking(as_json, console.load_as(model, LanguageModel).next_words(context, count))


@words.command()
@model_argument
@click.argument("word")
@count_option
@console.json_option
def nearest(model: Path, word: str, count: int, as_json: bool) -> None:
    """List the words nearest to WORD, with their cosine similarities."""
    _ranking(as_json, console.load_as(model, LanguageModel).nearest_words(word, count))


@words.command()
@model_argument
@click.option("--given", default="", help="The words to begin with.")
@count_option
@console.seed_option
@console.json_option
def sample(model: Path, given: str, count: int, seed: int, as_json: bool) -> None:
    """Draw sentences."""
    drawn = console.load_as(model, LanguageModel).sample(count, given=given, random_state=seed)
    print_result(as_json, drawn, "\n".join(map(" ".join, drawn)))


@words.command()
@model_argument
@console.required_output(help="The file to write.")
@console.json_option
def export(model: Path, output: Path, as_json: bool) -> None:
    """Write the word vectors in the word2vec text format."""
    outputs.check_outputs([model], result=output)
    console.load_as(model, LanguageModel).export_word2vec(output)
    print_result(as_json, {"output": output})

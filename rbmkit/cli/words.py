"""``rbmkit words``."""

from math import exp
from pathlib import Path
from typing import Any

import click

from rbmkit.cli import talk
from rbmkit.cli.commands import model_argument
from rbmkit.cli.talk import FILE, NEW_FILE
from rbmkit.words import LanguageModel

COUNT = click.IntRange(1)
text_argument = click.argument("text", type=FILE)
count_option = click.option("-n", "count", type=COUNT, default=10, help="How many to give.")


@click.group()
def words() -> None:
    """Next-word models. TEXT is a UTF-8 file, gzipped or not, with a sentence on each line."""


@words.command()
@text_argument
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The model file to write.")
@click.option("--method", type=click.Choice(["nce", "negative_sampling", "softmax"]), default="nce")
@click.option(
    "--size", "n_components", type=COUNT, default=128, help="The length of a word's vector."
)
@click.option(
    "--context", "context_size", type=COUNT, default=8, help="How many words to look back."
)
@click.option("--noise-ratio", type=COUNT, default=25, help="Noise words per data word.")
@click.option("--min-count", type=COUNT, default=1, help="Rarer words become <unk>.")
@click.option("--epochs", type=COUNT, help="Passes over the text. By default, enough.")
@talk.seed_option
@talk.quiet_option
@talk.json_option
def fit(
    text: Path,
    output: Path,
    epochs: int | None,
    seed: int,
    quiet: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Train a model on TEXT."""
    talk.check_outputs([output], [text])
    model = LanguageModel(n_iter=epochs or "auto", random_state=seed, verbose=not quiet, **given)
    model.fit(text).set_params(verbose=0).save(output)
    n_words = len(model.vocabulary_)
    talk.answer(as_json, {"model": output, "words": n_words}, f"{output}: {n_words:,} words")


@words.command()
@model_argument
@text_argument
@talk.json_option
def score(model: Path, text: Path, as_json: bool) -> None:
    """The perplexity of TEXT. Lower is better."""
    mean = talk.load_as(model, LanguageModel).score(text)
    facts = {"perplexity": exp(-mean), "log_likelihood": mean}
    talk.answer(as_json, facts, f"perplexity: {exp(-mean):.2f}")


def _ranking(as_json: bool, found: dict[str, float]) -> None:
    talk.answer(as_json, found, "\n".join(f"{value:.4f}  {word}" for word, value in found.items()))


@words.command("next")
@model_argument
@click.argument("context")
@count_option
@talk.json_option
def next_words(model: Path, context: str, count: int, as_json: bool) -> None:
    """The likeliest words after CONTEXT, with their probabilities."""
    _ranking(as_json, talk.load_as(model, LanguageModel).next_words(context, count))


@words.command()
@model_argument
@click.argument("word")
@count_option
@talk.json_option
def nearest(model: Path, word: str, count: int, as_json: bool) -> None:
    """The words nearest to WORD, with their cosines."""
    _ranking(as_json, talk.load_as(model, LanguageModel).nearest_words(word, count))


@words.command()
@model_argument
@click.option("--given", default="", help="The words to begin with.")
@count_option
@talk.seed_option
@talk.json_option
def sample(model: Path, given: str, count: int, seed: int, as_json: bool) -> None:
    """Draw sentences."""
    drawn = talk.load_as(model, LanguageModel).sample(count, given=given, random_state=seed)
    talk.answer(as_json, drawn, "\n".join(map(" ".join, drawn)))


@words.command()
@model_argument
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The file to write.")
@talk.json_option
def export(model: Path, output: Path, as_json: bool) -> None:
    """Write the word vectors in the word2vec text format."""
    talk.check_outputs([output], [model])
    talk.load_as(model, LanguageModel).export_word2vec(output)
    talk.answer(as_json, {"output": output}, "")

"""Word models on the Penn Treebank: perplexity and time by the number of noise words, and speed."""

import argparse
from functools import partial
from itertools import islice
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import report
from rbmkit.backends.threads import kernels_for
from rbmkit.words import LanguageModel
from rbmkit.words.corpus import Corpus, Text, read
from rbmkit.words.model import WordModel
from rbmkit.words.settings import resolve
from rbmkit.words.training import train

RATIOS = (1, 5, 25, 100)


def treebank(split):
    return report.data_file(f"text/ptb.{split}.txt.gz")


def quality():
    settings = {f"NCE, k = {k}": {"noise_ratio": k} for k in RATIOS} | {
        "NCE, k = 25, fixed normaliser": {"normalizer": "fixed"},
        "negative sampling, k = 25": {"method": "negative_sampling"},
        "softmax": {"method": "softmax"},
    }
    rows = []
    for name, options in settings.items():
        start = perf_counter()
        model = LanguageModel(random_state=0, **options).fit(treebank("train"))
        row = {"method": name, "seconds": round(perf_counter() - start, 1)}
        row |= {split: round(model.perplexity(treebank(split)), 1) for split in ("valid", "test")}
        rows.append(row | {"log Z": f"{model.log_z_mean_:.2f} ± {model.log_z_std_:.2f}"})
        print(rows[-1], flush=True)
    draw(rows[: len(RATIOS)], rows[-1])
    report.publish(
        "words", f"Perplexity after {model.n_iter_} epochs.", report.table(rows), report.hardware()
    )


def draw(nce, softmax):
    figure, axes = plt.subplots(figsize=(6.5, 3.8))
    axes.plot([row["seconds"] for row in nce], [row["test"] for row in nce], "o-")
    axes.plot(softmax["seconds"], softmax["test"], "s")
    for row in [*nce, softmax]:
        place = row["seconds"], row["test"]
        axes.annotate(row["method"], place, (6, 5), textcoords="offset points")
    axes.axhline(141.2, color="grey", linestyle=":", label="Kneser-Ney 5-gram (Mikolov, 2012)")
    axes.set(xscale="log", xlabel="seconds to fit", ylabel="test perplexity")
    axes.margins(0.15)
    axes.legend()
    report.save_figure(figure, "words")


def prepare(text, method):
    vocabulary, given = text.vocabulary(1), LanguageModel(method=method, n_iter=1).get_params()
    corpus = Corpus(text, vocabulary)
    plan, _ = resolve(given, corpus, vocabulary)
    biases = np.log(corpus.frequencies())
    return corpus, plan, WordModel.initial(biases, given["n_components"], given["context_size"], 0)


def ours(corpus, plan, model, n_threads, n_runs=None):
    """Seconds an epoch, from all of one or from its first runs."""
    start = perf_counter()
    *_, done = islice(train(model, corpus, plan, kernels_for(n_threads), 0), n_runs)
    return (perf_counter() - start) / done


def theirs(corpus, trainer, loss, n_threads, n_batches):
    import torch

    torch.set_num_threads(n_threads)
    run = next(corpus.shuffled(n_batches * trainer.plan.batch_size, trainer.size, 0))
    start = perf_counter()
    trainer.train(run, loss)
    return (perf_counter() - start) * corpus.n_tokens / (len(run) - trainer.size)


def zipf_text(n_words, n_tokens=2_000_000, length=20):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, n_words + 1)
    drawn = rng.choice(n_words, n_tokens - n_words, p=shares / shares.sum())
    tokens = rng.permutation(np.append(drawn, np.arange(n_words))).astype(str)
    return Text.of(tokens.reshape(-1, length).tolist(), "X")


def speed(repeats):
    import torch

    from benchmarks.sides.torch_words import Trainer

    text, jobs = Text.of(read(treebank("train"), "X"), "X"), {}
    for method, n_runs, n_batches in [("nce", None, 200), ("softmax", 3, 16)]:
        corpus, plan, model = prepare(text, method)
        jobs[f"{method}, rbmkit"] = partial(ours, corpus, plan, model, n_runs=n_runs)
        trainer = Trainer(model, plan)
        for name, loss in [("eager", trainer.loss), ("compiled", torch.compile(trainer.loss))]:
            job = partial(theirs, corpus, trainer, loss, n_batches=n_batches)
            jobs[f"{method}, PyTorch, {name}"] = job
    for n_words in (10_000, 100_000):
        corpus, plan, model = prepare(zipf_text(n_words), "nce")
        jobs[f"nce, rbmkit, Zipf text of {n_words:,} words"] = partial(ours, corpus, plan, model)
    rounds = [[[job(n) for n in (1, 2)] for job in jobs.values()] for _ in range(repeats + 1)]
    rows = [
        {"epoch": name, "one thread": f"{one:.3g}", "two threads": f"{two:.3g}"}
        for name, (one, two) in zip(jobs, np.median(rounds[1:], axis=0), strict=True)
    ]
    report.publish("words_speed", "Median seconds.", report.table(rows), report.hardware("torch"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    quality() if arguments.part == "quality" else speed(arguments.repeats)

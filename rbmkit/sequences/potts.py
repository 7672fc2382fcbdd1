"""Exchanges Potts models with plmc, EVcouplings and adabmDCA.

All of them have log p = Σ h(aᵢ) + Σ J(aᵢ, aⱼ) − log Z over the pairs i < j, as a
`BoltzmannMachine` does.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import softmax

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data.alphabets import ALPHABETS, GAP, letters_of
from rbmkit.data.counts import check_weights
from rbmkit.data.focus import Focus
from rbmkit.estimators.boltzmann import BoltzmannMachine
from rbmkit.estimators.inspection import check_columns, counts_of, schema_of, table_of, with_focus
from rbmkit.io import adabmdca, plmc
from rbmkit.io.files import FilePath, replacing_by_name
from rbmkit.io.sources import Source
from rbmkit.models.boltzmann.problem import BIAS_PRECISION
from rbmkit.sequences.weights import IDENTITY, sequence_weights
from rbmkit.sequences.wild_types import column_frequencies

# No protein is as long, so a focus that spans more residues is a sign of damage.
MAX_RESIDUES = 10**6


def _machine(alphabet: str, fields: Floats, couplings: Floats) -> BoltzmannMachine:
    # For RNA, plmc is usually given a dot for the gap.
    letters = alphabet if GAP in alphabet else alphabet.replace(".", GAP)
    categories = dict.fromkeys(range(1, len(fields) + 1), letters)
    return BoltzmannMachine.from_params(
        couplings.reshape(fields.size, -1), fields.ravel(), categories=categories
    )


def read_plmc(path: FilePath) -> BoltzmannMachine:
    """The model in a parameter file of plmc or EVcouplings, with its focus if it has one.

    Its columns are numbered from 1. One from ``plmc -g`` has no gap among its letters.
    """
    found = plmc.read(Source(Path(path)))
    model = _machine(found.alphabet, found.fields, found.couplings)
    # Without a focus, plmc repeats the first letter.
    if set(found.target) == {found.alphabet[0]}:
        return model
    target = found.target.replace(".", GAP)
    columns = [k for k, letter in enumerate(target) if letter != GAP]
    numbers = found.numbers[columns].tolist()
    is_rising = all(a < b for a, b in pairwise(numbers))
    if not (numbers and is_rising and numbers[-1] - numbers[0] < MAX_RESIDUES):
        raise ValueError(f"The residue numbers in {path} are out of order. Write the file again.")
    row = list(target.upper())
    for column, (before, number) in zip(columns[1:], pairwise(numbers), strict=True):
        # The file does not have the letters of the residues between its columns.
        row[column] = "x" * (number - before - 1) + row[column]
    return with_focus(model, Focus("target", "".join(row), numbers[0]))


def read_adabmdca(path: FilePath) -> BoltzmannMachine:
    """The model in a parameter file of adabmDCA. It has no focus, and columns numbered from 1."""
    return _machine(*adabmdca.read(Source(Path(path))))


def _parameters(model: Any) -> tuple[str, Floats, Floats]:
    """The alphabet, the fields and the couplings. A usual alphabet has its usual order."""
    if not isinstance(model, BoltzmannMachine) or hasattr(model, "components_"):
        raise ValueError(
            "The format holds only fields and couplings. Pass a BoltzmannMachine with no hidden "
            "units, as rbmkit fit --model bm makes."
        )
    schema = schema_of(model)
    letters = letters_of(schema)
    if not letters or " " in letters or schema.layer.n_units != schema.n_columns * len(letters):
        raise ValueError("The model's columns do not share an alphabet. Fit it on an alignment.")
    alphabet = next((own for own in ALPHABETS.values() if set(own) == set(letters)), letters)
    orders = [[column.labels.index(letter) for letter in alphabet] for column in schema.columns]
    units = (schema.layer.starts[:, None] + orders).ravel()
    is_in_order = (np.diff(units) == 1).all()
    J = model.couplings_ if is_in_order else model.couplings_[np.ix_(units, units)]
    shape = schema.n_columns, len(alphabet)
    return alphabet, model.intercept_[units].reshape(shape), J.reshape(shape + shape)


def write_adabmdca(model: Any, path: FilePath) -> None:
    """Write a `BoltzmannMachine` of an alignment as adabmDCA's parameters, with all its columns."""
    parameters = _parameters(model)
    with replacing_by_name(path) as file:
        adabmdca.write(*parameters, file)


def write_plmc(
    model: Any, path: FilePath, X: Any = None, sample_weight: ArrayLike | None = None
) -> None:
    """Write a `BoltzmannMachine` of an alignment as plmc's parameter file, which EVcouplings opens.

    As in plmc, it has only the columns in which the focus has a residue. The others are held at
    the gap, so the focus's mutants keep their scores.

    Parameters
    ----------
    X : alignment, optional
        That of the fit, for the frequencies of pairs of letters. Without it they are those of
        independent columns, and EVcouplings finds no mutual information.
    sample_weight : array-like, optional
        Of the rows of X, by default their `sequence_weights`.
    """
    alphabet, fields, J = _parameters(model)
    n_columns = len(fields)
    columns = np.arange(n_columns)
    target = alphabet[0] * n_columns
    numbers = columns + 1
    if focus := schema_of(model).focus:
        columns = focus.columns
        target = "".join(focus.letters).replace(GAP, "")
        numbers = focus.numbers
        if focus.doubt:
            warn(focus.doubt)
    if unknown := set(target) - set(alphabet):
        raise ValueError(f"The focus has {min(unknown)}, which plmc cannot hold. Name another.")
    if not target:
        raise ValueError("The focus has no residue in the model's columns. Name another.")
    training = _training(model, alphabet, columns, X, sample_weight, fields)
    if len(gaps := np.setdiff1d(np.arange(n_columns), columns)):
        fields = (fields + J[gaps, alphabet.index(GAP)].sum(axis=0, dtype=np.float64))[columns]
        letters = np.arange(len(alphabet))
        J = J[np.ix_(columns, letters, columns, letters)]
    with replacing_by_name(path) as file:
        plmc.write(plmc.PlmcModel(alphabet, target, numbers, fields, J), training, file)


def _training(
    model: BoltzmannMachine,
    alphabet: str,
    columns: Indices,
    X: Any,
    sample_weight: ArrayLike | None,
    fields: Floats,
) -> plmc.Training:
    counts = counts_of(model)
    if X is None:
        if sample_weight is not None:
            raise ValueError("sample_weight needs its rows. Pass the alignment as X.")
        known = column_frequencies(model, alphabet)
        frequencies = (softmax(fields, axis=1) if known is None else known)[columns]
        pairs: Iterator[Floats] = (
            frequencies[i, :, None] * frequencies[i + 1 :, None] for i in range(len(columns) - 1)
        )
        weights: Floats = np.ones(1)
        n_effective = counts.n_rows if counts else 1.0
    else:
        codes = _codes(model, X, alphabet, columns)
        given = sequence_weights(X) if sample_weight is None else sample_weight
        checked = check_weights(given, len(codes))
        weights = np.ones(len(codes)) if checked is None else checked
        frequencies, pairs = _frequencies(codes[weights > 0], weights[weights > 0], len(alphabet))
        weights = weights[weights > 0]
        n_effective = float(weights.sum())
    return plmc.Training(
        weights=weights,
        frequencies=frequencies,
        pair_frequencies=pairs,
        n_effective=n_effective,
        n_iterations=getattr(model, "n_iter_", 0),
        theta=1 - IDENTITY,
        lambda_h=BIAS_PRECISION / 2,
        lambda_e=getattr(model, "weight_decay_", 0) * n_effective / 2,
    )


def _codes(model: BoltzmannMachine, X: Any, alphabet: str, columns: Indices) -> Indices:
    """Each cell's place in the alphabet. Any other letter takes the first, which is the gap."""
    check_columns(model, X)
    table = schema_of(model).parsed(table_of(model, X))
    codes = np.empty((table.shape[0], len(columns)), np.intp)
    for place, column in enumerate(columns.tolist()):
        labels, own = table.column(column).factorized
        codes[:, place] = np.array([*(max(alphabet.find(str(x)), 0) for x in labels), 0])[own]
    return codes


def _frequencies(
    codes: Indices, weights: Floats, n_letters: int
) -> tuple[Floats, Iterator[Floats]]:
    """Of each column's letters, and of its pairs with each later column."""
    n_rows, n_columns = codes.shape
    units = codes + n_letters * np.arange(n_columns)
    starts = np.arange(n_rows + 1) * n_columns
    shares = (weights / weights.sum()).repeat(n_columns)
    weighted = sparse.csr_array((shares, units.ravel(), starts), (n_rows, n_columns * n_letters))

    def pairs_of(i: int) -> Floats:
        by_letter = (weighted.T @ np.eye(n_letters)[codes[:, i]]).reshape(n_columns, n_letters, -1)
        return np.asarray(by_letter[i + 1 :].transpose(0, 2, 1))

    return weighted.sum(axis=0).reshape(n_columns, -1), map(pairs_of, range(n_columns - 1))


def read_foreign(path: Path) -> BoltzmannMachine | None:
    """The model, if the file's content is plmc's or adabmDCA's."""
    source = Source(path, shows_guess=False)
    if plmc.is_plmc(source):
        return read_plmc(path)
    return read_adabmdca(path) if adabmdca.is_adabmdca(source) else None

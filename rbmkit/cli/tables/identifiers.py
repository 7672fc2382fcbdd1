"""Chooses the columns that a new model leaves out: indexes, identifiers and empty ones."""

import re
from collections.abc import Collection
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli import log
from rbmkit.data.columns import MAX_CODES, MIN_IDENTIFIERS
from rbmkit.data.ordinal.times import parsed

# What pandas and R call an index that was saved, read and saved again.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|\.\.\.1")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[Dd]$")
_SERIAL = re.compile(r"(?i)^(|index|idx|row)$|(^|[\W_])(key|code|no|nr|#)\.?$")
# What Qualtrics records of the person who answers; and the addresses of computers and of mail.
_PERSONAL = re.compile(r"IPAddress|Recipient\w+|ExternalReference|Location(Lat|Long)itude")
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}|[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")
_QUANTITIES = "year|month|week|day|hour|time|age|rank|score|dose|height|weight|price|pay|salary"
_QUANTITY = re.compile(rf"(?i)(^|[\W_])({_QUANTITIES})s?($|[\W_])")


def _reason_to_drop(name: str, column: Any) -> str:
    """The reason not to model a column, or an empty string if there is none."""
    if (seen := column.dropna()).empty:
        return "empty"
    if seen.dtype.kind in "Mm" or all(parsed(value) is not None for value in seen):
        return ""
    if isinstance(seen.iloc[0], dict | list | np.ndarray):
        return "lists or records"
    if _PERSONAL.fullmatch(name) or all(_ADDRESS.fullmatch(str(x)) for x in seen):
        return "it may identify a person"
    n_values = seen.nunique()
    is_named = bool(_IDENTIFIER.search(name)) and (
        n_values > MAX_CODES or n_values == len(seen) > 2
    )
    if seen.dtype.kind not in "biuf":
        if len(seen) < min(2 * n_values, len(column) / 2):
            return "remarks that seldom repeat, among blanks"
        is_identifier = is_named or MIN_IDENTIFIERS <= n_values > len(seen) / 2
    elif (seen % 1).any():
        return ""
    elif _SAVED_INDEX.fullmatch(name):
        return "a saved index"
    else:
        is_dense = int(seen.max()) - int(seen.min()) < 2 * n_values
        is_serial = _SERIAL.search(name) or (is_dense and not _QUANTITY.search(name))
        is_identifier = is_named or bool(is_serial and n_values == len(seen) >= MIN_IDENTIFIERS)
        if not is_identifier and n_values == len(seen) >= MIN_IDENTIFIERS:
            doubt = f"Column {name!r} never repeats a number, and is modelled as a quantity"
            log(f"{doubt}. If it is an identifier, pass --drop {quote(name)}")
    return "looks like an identifier" if is_identifier else ""


def unusable(X: pd.DataFrame, kept: Collection[str]) -> Collection[str]:
    """The columns that cannot be modelled, which it names to the user. Those ``kept`` can."""
    reasons = {x: why for x in X if x not in kept and (why := _reason_to_drop(x, X[x]))}
    for name, why in reasons.items():
        kind = "ordinal" if X[name].dtype.kind in "iuf" else "categorical"
        can_stay = name and why not in ("empty", "lists or records")
        cure = f" To keep it, pass --type {quote(f'{name}={kind}')}" if can_stay else ""
        log(f"Column {name!r} is left out: {why}.{cure}")
    if len(reasons) == X.shape[1]:
        raise ValueError("No column is left to model. Check the file's --delimiter and --header.")
    return reasons.keys()

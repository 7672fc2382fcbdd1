"""Warnings that point at the user's own line of code, and the progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from tqdm.auto import tqdm

_LIBRARY_MODULES = ("rbmkit.", "sklearn.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = sys._getframe()
    for level in count(1):
        if frame.f_back is None or not frame.f_globals.get("__name__", "").startswith(
            _LIBRARY_MODULES
        ):
            return warnings.warn(message, category, stacklevel=level)
        frame = frame.f_back


@contextmanager
def progress_bar(is_shown: object) -> Iterator[Callable[[float, str], None]]:
    """A function to call with the fraction done, and with any facts to show beside it."""
    if not is_shown:
        yield lambda done, facts: None
        return
    layout = "{percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"
    with tqdm(total=1.0, bar_format=layout) as bar:

        def report(done: float, facts: str) -> None:
            bar.set_postfix_str(facts, refresh=False)
            bar.update(min(done, 1.0) - bar.n)

        yield report


# Under Adam, which a rate of the user's own selects, the trajectory does not keep clusters' shares.
TRAJECTORY_SETTINGS = "sampler='trajectory', with learning_rate and optimizer at 'auto'"


def cure_for(method: object = None, could_use_trajectory: bool = False) -> str:
    """Advice for a model whose modes are badly weighed. It names no setting that is in use."""
    if could_use_trajectory:
        return f"Train with {TRAJECTORY_SETTINGS}; or with more weight_decay."
    if method in ("sml", "pcd"):
        return "Train with more weight_decay, or with fewer n_components."
    return "Train with method='sml', or with more weight_decay."

"""Warnings that point at the user's own line of code, and the progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import NoReturn

from tqdm.auto import tqdm

_LIBRARY_MODULES = ("rbmkit.", "sklearn.", "contextlib")
# Takes the fraction of some work that is done, and facts about it.
Show = Callable[[float, str], None]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = sys._getframe()
    for level in count(1):
        if frame.f_back is None or not frame.f_globals.get("__name__", "").startswith(
            _LIBRARY_MODULES
        ):
            return warnings.warn(message, category, stacklevel=level)
        frame = frame.f_back


class ProgressBar:
    """It only rises. With no ``bar``, it shows nothing."""

    def __init__(self, bar: "tqdm[NoReturn] | None") -> None:
        self._bar = bar

    def part(self, until: float) -> Show:
        """For the work from here ``until`` a share of all."""
        start = 0.0 if self._bar is None else self._bar.n
        return lambda done, facts: self._show(start + min(done, 1) * (until - start), facts)

    def finish(self) -> None:
        if self._bar is not None:
            self._bar.update(1 - self._bar.n)

    def _show(self, done: float, facts: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(facts, refresh=False)
            self._bar.update(max(done - self._bar.n, 0))


NO_BAR = ProgressBar(None)
NO_SHOW = NO_BAR.part(1)


@contextmanager
def progress_bar(is_shown: object) -> Iterator[ProgressBar]:
    layout = "{percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"
    # The caller spaces its reports. A limit of tqdm's own would drop those of a short stage.
    new_bar = partial(tqdm, total=1.0, bar_format=layout, mininterval=0, miniters=0)
    with new_bar() if is_shown else nullcontext() as bar:
        yield ProgressBar(bar)

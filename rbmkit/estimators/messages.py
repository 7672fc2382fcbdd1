"""Warnings that point at the user's own line."""

import sys
import warnings
from itertools import count

_OUR_SIDE = ("rbmkit.", "sklearn.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = sys._getframe()
    for level in count(1):
        if frame.f_back is None or not frame.f_globals.get("__name__", "").startswith(_OUR_SIDE):
            return warnings.warn(message, category, stacklevel=level)
        frame = frame.f_back

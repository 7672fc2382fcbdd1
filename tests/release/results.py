"""Results in a form that JSON holds, and their comparison with those of the release."""

import json
from functools import cache

import numpy as np
from numpy.testing import assert_allclose

from tests.release.inputs import FILES


def flattened(result):
    """The numbers and the texts of any table or array, each in order."""
    cells = np.asarray(result.rows() if hasattr(result, "rows") else result, object).ravel()
    texts = [cell for cell in cells if isinstance(cell, str)]
    return [float(cell) for cell in cells if not isinstance(cell, str)], texts


@cache
def recorded(path):
    return json.loads((FILES / path).read_text())


def assert_as_recorded(results, expected, rtol=1e-4, atol=1e-4):
    """Results that the release did not have are ignored."""
    for name, (numbers, texts) in expected.items():
        new_numbers, new_texts = flattened(results[name])
        assert_allclose(new_numbers, numbers, rtol=rtol, atol=atol, err_msg=name)
        assert new_texts == texts, name

"""``set_output`` for the estimators whose ``transform`` scikit-learn cannot wrap by itself."""

from typing import Any

from sklearn.base import TransformerMixin

from rbmkit.core.params import Floats


class InOutputContainer(TransformerMixin):  # type: ignore[misc]
    """scikit-learn wraps this ``transform`` so that it follows ``set_output``."""

    def transform(self, X: Any, means: Floats) -> Any:
        return means

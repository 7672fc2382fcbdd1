"""How RBMs are scored in training. Scores of predictions may rise while the likelihood falls."""

from math import nan
from typing import cast

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats
from rbmkit.models.rbm.masked import held_out_scores, masked_scores
from rbmkit.training.judges import Judge, Subject


class MaskedJudge(Judge):
    def pseudolikelihoods(self, subject: Subject, rows: Rows) -> tuple[float, float]:
        own, independent = masked_scores(subject.model, rows, subject.batches.base_rates, self.key)
        return float(own.mean()), float(independent.mean())

    def scores(self, subject: Subject, rows: Rows) -> Floats:
        return held_out_scores(subject.model, rows, subject.batches.base_rates, self.key)


class LabelJudge(Judge):
    """By log p(y | x). A classifier need not model its features at all."""

    def pseudolikelihoods(self, subject: Subject, rows: Rows) -> tuple[float, float]:
        return nan, nan

    def scores(self, subject: Subject, rows: Rows) -> Floats:
        # Missing features take their means, because draws given the label would give it away.
        values = subject.model.visible.unpack(rows)
        filled = np.where(np.isnan(values), subject.batches.base_rates.astype("f4"), values)
        logs = cast("Model", subject.model).label_log_probabilities(filled)
        return np.asarray(np.sum(logs * values[:, -logs.shape[1] :], axis=1))

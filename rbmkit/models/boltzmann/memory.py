"""The memory that training dense couplings takes, by the method and what it has to keep.

The counts are in float32 matrices of the size of the weights, and follow measured peaks.
"""

from dataclasses import dataclass

from rbmkit.core.memory import require_memory
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.training.job import Job
from rbmkit.training.optimizers import lbfgs

# The fitted couplings and the kernels' copy of them; and the products of ordinal columns' scores.
FITTED_MATRICES = 2
GRADED_MATRICES = 2
# Mean field inverts in float64. Chains have Adam's arrays, and with hidden units further copies.
MEAN_FIELD_MATRICES = 12
CHAINS_MATRICES = 7
HIDDEN_MATRICES = 11
# What each of these adds to the pseudolikelihood's own vectors.
MISSING_MATRICES = 3
L1_MATRICES = 1.5
SEARCH_MATRICES = 3
# A GPU is sent all couplings at once, and returns their whole gradient.
GPU_MATRICES = 2
# And to any method.
WARM_START_MATRICES = 2
CHECKPOINT_MATRICES = 3


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What a fit's memory depends on, beside its job. With no ``graph``, all pairs are free."""

    method: str
    n_hidden: int
    graph: Graph
    selects_l1: bool
    continues: bool
    has_checkpoint: bool
    uses_gpu: bool = False

    def count_bytes(self, job: Job) -> int:
        n_units = job.data.batches.layer.n_units
        matrix = 4 * n_units * (n_units + self.n_hidden)
        if self.method == "pseudolikelihood":
            own = self._of_pseudolikelihood(job, matrix)
        elif self.method == "mean_field":
            own = MEAN_FIELD_MATRICES * matrix
        else:
            own = (HIDDEN_MATRICES if self.n_hidden else CHAINS_MATRICES) * matrix
        n_kept = WARM_START_MATRICES * self.continues + CHECKPOINT_MATRICES * self.has_checkpoint
        return int(own + n_kept * matrix)

    def _of_pseudolikelihood(self, job: Job, matrix: int) -> float:
        counts = job.data.batches.counts
        grades = Grades(counts.layer, counts.base_rates)
        sizes = grades.sizes
        partners = sizes.sum() - sizes if self.graph is None else self.graph @ sizes
        n_variables = int(sizes @ partners) // 2 + counts.layer.n_units
        n_more = (
            GRADED_MATRICES * bool(grades.is_graded.any())
            + MISSING_MATRICES * counts.has_missing
            + GPU_MATRICES * self.uses_gpu
            + (SEARCH_MATRICES if self.selects_l1 else L1_MATRICES * bool(job.asked.l1))
        )
        return max(lbfgs.count_bytes(n_variables), FITTED_MATRICES * matrix) + n_more * matrix

    def require(self, job: Job) -> None:
        is_leanest = self.method == "pseudolikelihood"
        cures = {
            "Use fewer " + "hidden units, " * bool(self.n_hidden) + "columns or labels": True,
            "train by the pseudolikelihood": not (is_leanest or self.n_hidden),
            "fill in the missing values": is_leanest and job.data.batches.counts.has_missing,
            "keep no checkpoint": self.has_checkpoint,
        }
        cure = "; or ".join(text for text, helps in cures.items() if helps)
        require_memory(self.count_bytes(job), "Training this model", cure)

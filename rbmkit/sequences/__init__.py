"""Aligned protein, RNA and DNA sequences: files, weights, and the effects of mutations."""

from rbmkit.sequences.files import read_alignment, write_fasta
from rbmkit.sequences.mutants import mutant_scores
from rbmkit.sequences.weights import sequence_weights

__all__ = ["mutant_scores", "read_alignment", "sequence_weights", "write_fasta"]

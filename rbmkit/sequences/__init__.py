"""Aligned protein, RNA and DNA sequences: files, weights, contacts and the effects of mutations."""

from rbmkit.sequences.contacts import coupled_residues, write_couplings
from rbmkit.sequences.files import read_alignment, write_fasta
from rbmkit.sequences.mutants import mutant_scores
from rbmkit.sequences.potts import read_adabmdca, read_plmc, write_adabmdca, write_plmc
from rbmkit.sequences.weights import sequence_weights

__all__ = [
    "coupled_residues",
    "mutant_scores",
    "read_adabmdca",
    "read_alignment",
    "read_plmc",
    "sequence_weights",
    "write_adabmdca",
    "write_couplings",
    "write_fasta",
    "write_plmc",
]

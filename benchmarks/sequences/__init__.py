"""Couplings and sequence models, beside direct coupling analysis (DCA)."""

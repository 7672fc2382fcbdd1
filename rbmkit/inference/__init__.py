"""Questions to a fixed model: samples, mixing diagnostics, conditionals and log Z."""

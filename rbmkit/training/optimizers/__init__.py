"""Optimisers, each an ``init`` and a ``step`` over an explicit state."""

"""Ordinal columns: numbers, dates, times and durations, as a softmax group over their bins."""

"""Reads table files as people save them, and writes them.

`reading` and `writing` are the entry points. Text files pass through `csv_file`, which finds the
rows, `header`, and `parsing`, which gives each column a type by the rules in `cells`.
"""

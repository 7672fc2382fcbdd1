"""Table files as people save them. `reading` and `writing` are the entry points.

Nothing here imports scikit-learn, so that a file past a limit is refused at once.
"""

"""Table files as people save them. `reading` and `writing` are the entry points."""

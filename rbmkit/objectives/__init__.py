"""The training methods, one to a file. `interface.py` says what they have in common."""

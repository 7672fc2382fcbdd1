"""``python -m rbmkit``."""

from rbmkit.cli import run

if __name__ == "__main__":
    run()

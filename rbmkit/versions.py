"""The version of rbmkit, and the facts that a bug report or a benchmark needs."""

__version__ = "0.2.0"


def show_versions() -> None:
    """Print the versions of rbmkit and what it runs on, the kernels in use and the threads."""
    # Imported here, because `import rbmkit` reads this file and has to be quick.
    import platform
    from importlib.metadata import version

    from rbmkit.backends._kernels import instruction_sets
    from rbmkit.backends.threads import kernels_for

    kernels = kernels_for(None)
    facts = {
        "rbmkit": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
        "kernels": f"{kernels.instruction_set} (available: {', '.join(instruction_sets())})",
        "threads": kernels.n_threads,
    }
    for name, value in facts.items():
        print(f"{name:>12}: {value}")

"""Square lattices of spins: sweeps beside dwave-samplers and THRML, log Z, and samples.

Run it on one core, as with `taskset -c 0`, since JAX takes all that it has.
"""

import argparse
from time import perf_counter

import numpy as np

from benchmarks import report
from benchmarks.memory import with_peak_memory
from rbmkit import BoltzmannMachine
from tests.lattice_truth import open_glass, torus, torus_log_z

SIDE = 64
BETA = 1 / 3
N_CHAINS = 100
N_SWEEPS = 300
N_TURNS = 3


def lattice(side=SIDE):
    return BoltzmannMachine.from_ising({}, torus(side, -BETA)).set_params(n_threads=1)


def by_rbmkit():
    model = lattice()
    start = np.random.default_rng(0).integers(2, size=(N_CHAINS, SIDE**2))
    return lambda: 2 * model.gibbs(start, N_SWEEPS) - 1


def by_dwave():
    from dimod import BQM
    from dwave.samplers import SimulatedAnnealingSampler

    model = BQM.from_ising({}, torus(SIDE))

    def run():
        found = SimulatedAnnealingSampler().sample(
            model, num_reads=N_CHAINS, beta_schedule_type="custom", beta_schedule=[BETA] * N_SWEEPS
        )
        return found.record.sample[:, np.argsort(list(found.variables))]

    return run


def by_thrml():
    """The two colours of the checkerboard are its blocks, and the chains are vectorised."""
    import jax
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [SpinNode() for _ in range(SIDE**2)]
    edges = [(nodes[a], nodes[b]) for a, b in torus(SIDE)]
    arrays = map(jax.numpy.asarray, (np.zeros(len(nodes)), np.ones(len(edges)), BETA))
    colours = np.indices((SIDE, SIDE)).sum(axis=0).ravel() % 2
    blocks = [Block([nodes[k] for k in np.flatnonzero(colours == own)]) for own in (0, 1)]
    program = IsingSamplingProgram(IsingEBM(nodes, edges, *arrays), blocks, [])

    def chain(key):
        starts = list(jax.random.bernoulli(key, shape=(2, SIDE**2 // 2)))
        schedule = SamplingSchedule(N_SWEEPS, 1, 1)
        return sample_states(key, program, schedule, starts, [], [Block(nodes)])[0][0]

    run = jax.jit(jax.vmap(chain))
    return lambda: 2 * np.asarray(run(jax.random.split(jax.random.key(0), N_CHAINS)), int) - 1


def timed(work):
    start = perf_counter()
    return work(), perf_counter() - start


def sweeps():
    """The mean product of neighbouring spins shows that the sides sample the same model."""
    sides = {"rbmkit": by_rbmkit(), "dwave-samplers": by_dwave(), "THRML": by_thrml()}
    turns = [{name: timed(run) for name, run in sides.items()} for _ in range(N_TURNS)]
    for name, (spins, _) in turns[0].items():
        seconds = min(turn[name][1] for turn in turns)
        yield {
            "sampler": name,
            "nanoseconds a spin": f"{1e9 * seconds / (N_CHAINS * N_SWEEPS * SIDE**2):.2f}",
            "correlation": f"{np.mean(spins * np.roll(spins, SIDE, axis=1)):.3f}",
        }


def inference():
    seconds = timed(lambda: lattice().sample(100))[1]
    yield {"work": "100 samples of 64 × 64", "seconds": f"{seconds:.1f}"}
    (_, seconds), peak = with_peak_memory(lambda: timed(lambda: lattice(256).sample(100)))
    yield {"work": "of 256 × 256", "seconds": f"{seconds:.1f}", "result": f"{peak:.0f} MiB"}
    model = lattice()
    log_z, seconds = timed(model.log_partition)
    error = log_z.value + model.to_ising().offset - torus_log_z(SIDE, BETA)
    result = f"off by {report.with_error(error, log_z)}"
    yield {"work": "log Z of 64 × 64", "seconds": f"{seconds:.1f}", "result": result}


def glasses(n_glasses=20):
    rng = np.random.default_rng(0)
    errors, estimates, times = [], [], []
    for seed in range(n_glasses):
        J, exact = open_glass(12, 2.0, rng)
        model = BoltzmannMachine.from_ising({}, J).set_params(n_threads=1, random_state=seed)
        log_z, seconds = timed(model.log_partition)
        errors.append(log_z.value + model.to_ising().offset - exact)
        estimates.append(log_z)
        times.append(seconds)
    yield {
        "reliable": sum(own.reliable for own in estimates),
        "covered": np.sum(np.abs(errors) < [1.96 * own.stderr for own in estimates]),
        "largest error": f"{np.abs(errors).max():.2f}",
        "median seconds": f"{np.median(times):.1f}",
    }


PARTS = {part.__name__: part for part in (sweeps, inference, glasses)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for part in parser.parse_args().parts:
        report.publish(f"lattices_{part}", report.table(list(PARTS[part]())), report.hardware())

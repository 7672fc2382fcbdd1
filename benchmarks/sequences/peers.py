"""Mean-field DCA and bmDCA from adabmDCA, and a plmDCA of our own in PyTorch."""

from time import perf_counter

import numpy as np
import torch
from adabmDCA import dca, sampling, stats, training, utils

from benchmarks.sequences.data import codes_of, one_hot
from rbmkit import BoltzmannMachine

torch.set_grad_enabled(False)
torch.set_flush_denormal(True)
# The penalties and the iterations are CCMpred's defaults (Seemayer, Gruber & Söding, 2014).
FIELD_PENALTY, COUPLING_PENALTY, PLM_ITERATIONS = 0.01, 0.2, 50
CHUNK_ROWS = 2048
# Fewer chains and a higher rate than adabmDCA's defaults, which are meant for a GPU.
BM_CHAINS, BM_SWEEPS, BM_RATE, BM_TARGET = 2000, 5, 0.05, 0.95


def mean_field_strengths(X, weights):
    letters = "".join(X[1].cat.categories)
    rows, weights = torch.from_numpy(one_hot(X)), torch.from_numpy(np.float32(weights))
    return dca.get_mf_contact_map(rows, letters, weights)


def plm_dca(X, weights):
    """The symmetric pseudolikelihood by L-BFGS, with its gradient written out.

    The fields are sums of rows by ``embedding_bag``, and the gradient is a dense product.
    """
    rows, weights = torch.from_numpy(one_hot(X)), torch.from_numpy(np.float32(weights))
    _, n_columns, n_letters = rows.shape
    units = torch.from_numpy(codes_of(X) + n_letters * np.arange(n_columns))
    owners = torch.arange(n_columns).repeat_interleave(n_letters)
    is_between, rows = (owners[:, None] != owners).float(), rows.flatten(1)
    J, b = torch.zeros(len(owners), len(owners)), torch.log((weights @ rows + 1) / weights.sum())
    penalty, total = COUPLING_PENALTY * (n_columns - 1), float(weights.sum())

    def closure():
        loss = penalty / 2 * float(J.flatten() @ J.flatten()) + FIELD_PENALTY * float(b @ b)
        by_J, by_b = torch.zeros_like(J), 2 * FIELD_PENALTY * b
        for v, own, w in zip(*(x.split(CHUNK_ROWS) for x in (rows, units, weights)), strict=True):
            fields = torch.nn.functional.embedding_bag(own, J, mode="sum").add_(b)
            logs = fields.view(len(v), n_columns, n_letters).log_softmax(2).flatten(1)
            loss -= float(w.double() @ logs.gather(1, own).sum(1).double())
            residuals = logs.exp_().sub_(v).mul_(w[:, None])
            by_J.addmm_(v.T, residuals)
            by_b += residuals.sum(0)
        J.grad = (by_J + by_J.T).mul_(is_between).add_(J, alpha=2 * penalty).div_(2 * total)
        b.grad = by_b / total
        return loss / total

    settings = {"max_iter": PLM_ITERATIONS, "history_size": 5, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([J, b], **settings).step(closure)
    categories = {name: X[name].cat.categories for name in X}
    return BoltzmannMachine.from_params(J.numpy(), b.numpy(), categories=categories)


def bm_dca(X, weights, max_seconds):
    """Train until the chains' own correlation reaches the target. Returns them, and the updates."""
    start, cpu = perf_counter(), torch.device("cpu")
    rows, own = torch.from_numpy(one_hot(X)), torch.from_numpy(np.float32(weights))
    fi = stats.get_freq_single_point(rows, own, 1 / weights.sum())
    fij = stats.get_freq_two_points(rows, own, 1 / weights.sum())
    params, sampler = utils.init_parameters(fi), sampling.prepare_sampler("metropolis", cpu)
    chains, n_updates = utils.init_chains(BM_CHAINS, *fi.shape, cpu, fi=fi), 0
    mask = (1 - torch.eye(len(fi)))[:, None, :, None].expand_as(fij).bool()
    while True:
        pi, pij = stats.get_freq_single_point(chains), stats.get_freq_two_points(chains)
        correlation = stats.get_correlation_two_points(fij, pij, fi, pi)[0]
        if correlation >= BM_TARGET or perf_counter() - start > max_seconds:
            return chains.numpy(), n_updates
        params = training.update_params(fi, fij, pi, pij, params, mask, BM_RATE)
        chains, n_updates = sampler(chains, params, BM_SWEEPS), n_updates + 1

"""PyTorch: each step is compiled, and each whole loop of them is one CUDA graph."""

import numpy as np
import torch
from torch.nn.functional import pad, softplus

from benchmarks.gpu import Work

DEVICE = "cuda"
# cuBLAS has its fastest kernels for rows that are a multiple of this.
ALIGNED = 8
compiled = torch.compile(dynamic=False, fullgraph=True)


def _tensors(*arrays):
    return [torch.tensor(array, device=DEVICE) for array in arrays]


def _model(params):
    """W, b and c, with hidden units that stay off to fill the rows."""
    W, b, c = _tensors(*params)
    extra = 0, -len(c) % ALIGNED
    return pad(W, extra), b, pad(c, extra, value=-1e4)


def _work(loop, summary):
    """The first call compiles the steps, and the second captures the loop."""
    graph = torch.cuda.CUDAGraph()
    results = []

    def run():
        if not results:
            results.append(loop())
        else:
            if len(results) == 1:
                with torch.cuda.graph(graph):
                    results.append(loop())
            graph.replay()
        torch.cuda.synchronize()
        return results[-1]

    return Work(run, lambda result: float(summary(result)))


def _draw(fields):
    return (torch.rand_like(fields) < fields.sigmoid()).half()


@compiled
def _sweep(v, W, b, c):
    return _draw(_draw(v @ W + c) @ W.T + b)


def gibbs(params, rows, n_steps):
    W, b, c = _model(params)
    W = W.half()
    [start] = _tensors(np.float16(rows))

    def loop():
        v = start
        for _ in range(n_steps):
            v = _sweep(v, W, b, c)
        return v

    return _work(loop, lambda v: v.float().mean())


@compiled
def _annealing_step(v, log_weights, W, b, c, is_unit, betas):
    before, beta = betas.unbind()
    x = v @ W + c
    gains = (is_unit * (softplus(beta * x) - softplus(before * x))).sum(1)
    log_weights = log_weights + gains + (beta - before) * (v * b).sum(1)
    return _draw(beta * (_draw(beta * x) @ W.T + b)), log_weights


def anneal(params, rows, n_steps):
    W, b, c = _model(params)
    W = W.half()
    is_unit = torch.arange(len(c), device=DEVICE) < len(params[2])
    betas = np.linspace(0, 1, n_steps + 1, dtype=np.float32)
    start, *steps = _tensors(np.float16(rows), *np.column_stack([betas[:-1], betas[1:]]))

    def loop():
        v = start
        log_weights = torch.zeros(len(v), dtype=torch.float64, device=DEVICE)
        for pair in steps:
            v, log_weights = _annealing_step(v, log_weights, W, b, c, is_unit, pair)
        return log_weights

    return _work(loop, torch.mean)


@compiled
def _update(W, rounded, b, c, h, data, index, signs, step):
    v = torch.cat([data[index].half(), _draw(h @ rounded.T + b)])
    fields = v @ rounded + c
    terms = signs * fields.sigmoid()
    W += step * (v.T @ terms.half()).float()
    rounded.copy_(W)
    b += step * (signs * v).sum(0)
    c += step * terms.sum(0)
    h.copy_(_draw(fields[len(index) :]))


def epoch(params, rows, batch_size, rate):
    W, b, c = _model(params)
    rounded = W.half()
    h = torch.zeros(batch_size, len(c), dtype=torch.float16, device=DEVICE)
    order = np.random.default_rng(0).permutation(len(rows)).reshape(-1, batch_size)
    signs = np.float32([1, -1]).repeat(batch_size)[:, None]
    data, signs, step, *batches = _tensors(rows, signs, np.float32(rate / batch_size), *order)

    def loop():
        for index in batches:
            _update(W, rounded, b, c, h, data, index, signs, step)
        return W

    return _work(loop, lambda W: W[:, : len(params[2])].abs().mean())


@compiled
def _draw_column(v, couplings, bias):
    fields = (v @ couplings)[:, : len(bias)] + bias
    chosen = (fields - (-torch.rand_like(fields).log()).log()).argmax(1, keepdim=True)
    return (chosen == torch.arange(len(bias), device=v.device)).half()


def potts(J, b, states, n_steps):
    n_chains, n_columns, n_letters = states.shape
    blocks = _tensors(*np.split(np.float16(J), n_columns, axis=1))
    blocks = [pad(block, (0, -n_letters % ALIGNED)).contiguous() for block in blocks]
    start, all_biases, *biases = _tensors(np.float16(states), b, *np.split(b, n_columns))

    def loop():
        v = start.clone()
        for _ in range(n_steps):
            for column in range(n_columns):
                v[:, column] = _draw_column(v.view(n_chains, -1), blocks[column], biases[column])
        return v

    return _work(loop, lambda v: (v.view(n_chains, -1).float() @ all_biases).mean())

"""PyTorch, eager and in place.

Its own generator is serial and slower than NumPy's, so the noise comes from NumPy. With
``torch.compile`` a sweep was slower still.
"""

from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import embedding_bag, softplus

torch.set_grad_enabled(False)
torch.set_flush_denormal(True)
RNG = np.random.Generator(np.random.SFC64(0))
# The pseudolikelihood's cube of rows × visible × hidden goes in blocks that fit the cache.
BLOCK_CELLS = 2**18


def _tensors(*arrays):
    return [torch.from_numpy(np.array(array)) for array in arrays]


def _noise(like):
    return torch.from_numpy(RNG.random(like.shape, np.float32))


def _draw(fields):
    return fields.sigmoid_().gt_(_noise(fields))


def gibbs(params, rows, n_steps):
    W, b, c, start = _tensors(*params, rows)
    down = W.T.contiguous()

    def run():
        v = start
        for _ in range(n_steps):
            v = _draw(torch.addmm(b, _draw(torch.addmm(c, v, W)), down))
        return v.numpy()

    return run


def categorical_gibbs(params, codes, n_steps):
    """States stay codes, and a column takes one uniform number, by its cumulative odds.

    Categories lie along the first axis, so that every operation has long rows. Adding those rows
    in a loop is quicker than ``cumsum``, and than a product with a triangular matrix.
    """
    W, b, c, start = _tensors(*params, codes)
    n_chains, n_columns = codes.shape
    units = torch.arange(len(b)).view(n_columns, -1)
    by_category = units.T.flatten()
    down, bias, fields = W[by_category], b[by_category, None], torch.empty(len(b), n_chains)
    odds = fields.view(-1, n_columns * n_chains)
    neighbours, first_units = list(pairwise(odds)), units[:, 0].contiguous()

    def run():
        v = start
        for _ in range(n_steps):
            h = _draw(embedding_bag(v + first_units, W, mode="sum").add_(c))
            torch.addmm(bias, down, h.T, out=fields)
            odds.sub_(odds.amax(0)).exp_()
            for before, row in neighbours:
                row.add_(before)
            threshold = _noise(odds[-1]).mul_(odds[-1])
            v = odds[:-1].le_(threshold).sum(0).view(n_columns, n_chains).T.long()
        return v.numpy()

    return run


def anneal(params, base_bias, rows, n_steps):
    return anneal_along(params, base_bias, rows, np.linspace(0, 1, n_steps + 1))


def anneal_along(params, base_bias, rows, betas):
    W, b, c, base, start = _tensors(*params, base_bias, rows)
    down, gap = W.T.contiguous(), b - base

    def run():
        v, log_weights = start, torch.zeros(len(start), dtype=torch.float64)
        for before, beta in pairwise(betas.tolist()):
            x = torch.addmm(c, v, W)
            old = softplus(before * x)
            gains = softplus(x.mul_(beta)).sub_(old).sum(1)
            log_weights += gains.addmv_(v, gap, alpha=beta - before)
            v = _draw(torch.addmm(base + beta * gap, _draw(x), down, alpha=beta))
        return log_weights.numpy()

    return run


def epoch(params, rows, batch_size, rate):
    def run():
        W, b, c = _tensors(*params)
        data, h = torch.from_numpy(rows), torch.zeros(batch_size, len(c))
        signs = torch.tensor([1.0, -1.0]).repeat_interleave(batch_size) * (rate / batch_size)
        for index in torch.randperm(len(rows)).view(-1, batch_size):
            v = torch.cat([data[index], _draw(torch.addmm(b, h, W.T))])
            means = torch.addmm(c, v, W).sigmoid_()
            h = _noise(h).lt_(means[batch_size:])
            b.addmv_(v.T, signs)
            c.addmv_(means.T, signs)
            W.addmm_(v.T, means.mul_(signs[:, None]))
        return W.numpy(), b.numpy(), c.numpy()

    return run


def pseudolikelihood(params, rows):
    """By the same product form as rbmkit's kernel, which is far quicker than autograd."""
    W, b, c, v = _tensors(*params, rows)
    width = max(BLOCK_CELLS // len(c), 1)

    def run():
        x, s = torch.addmm(c, v, W), 1 - 2 * v
        p, q = x.sigmoid(), (-x).sigmoid()
        gradient, shifts = torch.zeros_like(W), torch.zeros_like(x)
        factors, choices = (
            torch.cat([W.exp(), (-W).exp()]),
            torch.arange(len(b)) + len(b) * v.long(),
        )
        for first in range(0, len(b), width):
            part = slice(first, first + width)
            for r in range(len(v)):
                flipped = factors.index_select(0, choices[r, part]).mul_(p[r])
                totals = flipped + q[r]
                flipped.div_(totals)
                g = totals.log_().sum(1).addcmul_(s[r, part], b[part]).sigmoid_()
                gradient[part].addcmul_(flipped, (s[r, part] * g)[:, None])
                shifts[r] += g @ flipped - g.sum() * p[r]
        return gradient.addmm_(v.T, shifts).div_(len(v)).numpy()

    return run


def transform(params, rows):
    W, _, c = _tensors(*params)
    return lambda: torch.addmm(c, torch.from_numpy(rows), W).sigmoid_().numpy()


def deep_updates(params, rates, batches, n_steps, clamped_steps, rate):
    n_rows, n_seen = batches.shape[1:]

    def run():
        W, b, c, mu, data = _tensors(*params, rates, batches)
        values, lam = [W, b, c], torch.addmv(c, W.T, mu).sigmoid_()
        first, second = ([torch.zeros_like(x) for x in values] for _ in range(2))
        averages, upper = [x.clone() for x in values], W[n_seen:]
        signs = torch.tensor([-1.0, 1.0]).repeat_interleave(n_rows)[:, None] / n_rows
        h = _draw(torch.addmm(c, _noise(mu.expand(n_rows, -1)).lt_(mu), W))
        for t, v in enumerate(data, 1):
            fields = torch.addmm(c, v, W[:n_seen])
            latent = _noise(mu[n_seen:].expand(n_rows, -1)).lt_(mu[n_seen:])
            for _ in range(clamped_steps):
                middle = _draw(torch.addmm(fields, latent, upper))
                latent = _draw(torch.addmm(b[n_seen:], middle, upper.T))
            for step in range(n_steps):
                even = _draw(torch.addmm(b, h, W.T))
                h = _draw(torch.addmm(c, even, W)) if step + 1 < n_steps else h
            means = torch.cat(
                [torch.addmm(fields, latent, upper), torch.addmm(c, even, W)]
            ).sigmoid_()
            odd = _noise(means).lt_(means)
            h, seen = odd[n_rows:], torch.cat([v, even[:, :n_seen]]) - mu[:n_seen]
            tops = torch.addmm(b[n_seen:], odd, upper.T).sigmoid_().sub_(mu[n_seen:]).mul_(signs)
            dW = torch.empty_like(W)
            torch.mm(seen.mul_(signs).T, means - lam, out=dW[:n_seen])
            torch.mm(tops.T, odd - lam, out=dW[n_seen:])
            gradients = dW, torch.cat([seen.sum(0), tops.sum(0)]), (means * signs).sum(0)
            size, changes = rate * (1 - 0.999**t) ** 0.5 / (1 - 0.5**t), []
            for g, m, s in zip(gradients, first, second, strict=True):
                m.lerp_(g, 0.5)
                s.mul_(0.999).addcmul_(g, g, value=0.001)
                changes.append(torch.add(s, 1e-10 * (1 - 0.999**t), out=g).rsqrt_().mul_(m))
            changes[1].addmv_(changes[0], lam, alpha=-1)
            changes[2].addmv_(changes[0].T, mu, alpha=-1)
            for x, change, average in zip(values, changes, averages, strict=True):
                average.lerp_(x.sub_(change, alpha=size), 20 / (t + 19))
        return tuple(x.numpy() for x in averages)

    return run

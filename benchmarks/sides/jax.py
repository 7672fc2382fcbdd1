"""JAX, with each whole loop compiled.

Its own generators take longer than the matrix products, so the noise comes from the same integer
hash as in rbmkit, which the compiler fuses with the sigmoid. Work that the grid repeats at each
density is defined at the top level, so that it is compiled once for each shape.
"""

from functools import partial, reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid, softplus


def _keys(n_steps):
    return jax.random.bits(jax.random.key(0), (n_steps, 2, 2))


def _uniform(shape, key):
    x = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape)
    x = x * np.uint32(0x9E3779B9) + key[0]
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15) ^ key[1]) * np.uint32(0x846CA68B)
    return (x >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _draw(means, key):
    return (_uniform(means.shape, key) < means).astype(jnp.float32)


def _compiled(function, *arguments):
    run = partial(jax.jit(function), *jax.device_put(arguments))
    return lambda: jax.device_get(run())


def _gibbs(W, b, c, start, keys):
    down = W.T

    def sweep(v, key):
        return _draw(sigmoid(_draw(sigmoid(v @ W + c), key[0]) @ down + b), key[1]), None

    return jax.lax.scan(sweep, start, keys)[0]


def gibbs(params, rows, n_steps):
    return _compiled(_gibbs, *params, rows, _keys(n_steps))


def categorical_gibbs(params, codes, n_steps):
    """States stay codes, and a column takes one uniform number, by its cumulative odds.

    The loops over columns and categories are unrolled, so that the compiler fuses them. That is
    quicker than one gather of all columns, and than a product with one-hot rows.
    """
    n_columns = codes.shape[1]

    def run(W, b, c, start, keys):
        W = W.reshape(n_columns, -1, len(c))
        down, bias = W.transpose(2, 1, 0).reshape(len(c), -1), b.reshape(n_columns, -1).T

        def sweep(v, key):
            x = sum(W.at[k, v[:, k]].get(mode="promise_in_bounds") for k in range(n_columns))
            h = _draw(sigmoid(x + c), key[0])
            fields = jnp.unstack((h @ down).reshape(len(v), *bias.shape) + bias, axis=1)
            largest = reduce(jnp.maximum, fields)
            *cumulative, total = accumulate(jnp.exp(field - largest) for field in fields)
            threshold = _uniform(v.shape, key[1]) * total
            return sum((odds <= threshold).astype(v.dtype) for odds in cumulative), None

        return jax.lax.scan(sweep, start, keys)[0]

    return _compiled(run, *params, codes, _keys(n_steps))


def anneal(params, base_bias, rows, n_steps):
    def run(W, b, c, base, start, keys):
        down, gap = W.T, b - base

        def step(v, inputs):
            beta, key = inputs
            x = v @ W + c
            term = (softplus(beta * x) - softplus((beta - 1 / n_steps) * x)).sum(1)
            h = _draw(sigmoid(beta * x), key[0])
            return _draw(sigmoid(base + beta * (gap + h @ down)), key[1]), term + v @ gap / n_steps

        return jax.lax.scan(step, start, (jnp.arange(1, n_steps + 1) / n_steps, keys))[1].sum(0)

    return _compiled(run, *params, base_bias, rows, _keys(n_steps))


def _epoch(W, b, c, data, signs, order, keys):
    batch_size = order.shape[1]

    def update(state, inputs):
        (W, b, c, h), (index, key) = state, inputs
        v = jnp.concatenate([data[index], _draw(sigmoid((W @ h.T).T + b), key[0])])
        means = sigmoid(v @ W + c)
        W += v.T @ (signs[:, None] * means)
        return (W, b + signs @ v, c + signs @ means, _draw(means[batch_size:], key[1])), None

    state = W, b, c, jnp.zeros((batch_size, len(c)))
    return jax.lax.scan(update, state, (order, keys))[0][:3]


def epoch(params, rows, batch_size, rate, n_epochs=1):
    signs = np.repeat(np.float32([1, -1]), batch_size) * np.float32(rate / batch_size)
    rng = np.random.default_rng(0)
    order = np.reshape([rng.permutation(len(rows)) for _ in range(n_epochs)], (-1, batch_size))
    return _compiled(_epoch, *params, rows, signs, order, _keys(len(order)))


def pseudolikelihood(params, rows):
    """By the same product form as rbmkit's kernel, which is far quicker than autograd."""

    def run(W, b, c, v):
        x, up, down = v @ W + c, jnp.exp(W), jnp.exp(-W)

        def add_row(gradient, row):
            v, p, q = row
            s, flipped = 1 - 2 * v, p * jnp.where(v[:, None] > 0, down, up)
            g = sigmoid(s * b + jnp.log(q + flipped).sum(1))
            flipped /= q + flipped
            return gradient + (s * g)[:, None] * flipped, g @ flipped - g.sum() * p

        gradient, shifts = jax.lax.scan(add_row, jnp.zeros_like(W), (v, sigmoid(x), sigmoid(-x)))
        return (gradient + v.T @ shifts) / len(v)

    return _compiled(run, *params, rows)


@jax.jit
def _hidden_means(W, c, v):
    return sigmoid(v @ W + c)


def transform(params, rows):
    W, _, c = jax.device_put(params)
    return lambda: np.asarray(_hidden_means(W, c, rows))


def deep_updates(params, rates, batches, n_steps, clamped_steps, rate):
    n_rows, n_seen = batches.shape[1:]
    signs = np.float32(np.repeat([-1, 1], n_rows)[:, None] / n_rows)

    def run(W, b, c, mu, data, keys):
        lam = sigmoid(c + mu @ W)

        def update(carry, inputs):
            (values, first, second, averages, h), (v, own, t) = carry, inputs
            (W, b, c), own = values, iter(own)
            fields, down, upper = c + v @ W[:n_seen], W.T, W[n_seen:]
            up_down = upper.T
            latent = _draw(jnp.broadcast_to(mu[n_seen:], (n_rows, len(upper))), next(own))
            for _ in range(clamped_steps):
                middle = _draw(sigmoid(fields + latent @ upper), next(own))
                latent = _draw(sigmoid(b[n_seen:] + middle @ up_down), next(own))
            for step in range(n_steps):
                even = _draw(sigmoid(b + h @ down), next(own))
                h = _draw(sigmoid(c + even @ W), next(own)) if step + 1 < n_steps else h
            means = sigmoid(jnp.concatenate([fields + latent @ upper, c + even @ W]))
            odd = _draw(means, next(own))
            seen = signs * (jnp.concatenate([v, even[:, :n_seen]]) - mu[:n_seen])
            tops = signs * (sigmoid(b[n_seen:] + odd @ up_down) - mu[n_seen:])
            dW = jnp.concatenate([seen.T @ (means - lam), tops.T @ (odd - lam)])
            gradients = dW, jnp.concatenate([seen.sum(0), tops.sum(0)]), (signs * means).sum(0)
            first = jax.tree.map(lambda m, g: (m + g) / 2, first, gradients)
            second = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, second, gradients)
            size, floor = rate * (1 - 0.999**t) ** 0.5 / (1 - 0.5**t), 1e-10 * (1 - 0.999**t)
            dW, db, dc = jax.tree.map(
                lambda m, s: size * m * jax.lax.rsqrt(s + floor), first, second
            )
            values = W - dW, b - db + dW @ lam, c - dc + mu @ dW
            averages = jax.tree.map(lambda a, x: a + 20 / (t + 19) * (x - a), averages, values)
            return (values, first, second, averages, odd[n_rows:]), None

        start = _draw(jnp.broadcast_to(mu, (n_rows, len(mu))), keys[0, -1])
        values, h = (W, b, c), _draw(sigmoid(c + start @ W), keys[1, -1])
        zeros, times = jax.tree.map(jnp.zeros_like, values), jnp.arange(1.0, len(data) + 1)
        return jax.lax.scan(update, (values, zeros, zeros, values, h), (data, keys, times))[0][3]

    n_keys = 2 * (n_steps + clamped_steps + 1)
    keys = jax.random.bits(jax.random.key(0), (len(batches), n_keys, 2))
    return _compiled(run, *params, rates, batches, keys)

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


def epoch(params, rows, batch_size, rate):
    signs = np.repeat(np.float32([1, -1]), batch_size) * np.float32(rate / batch_size)
    order = np.random.default_rng(0).permutation(len(rows)).reshape(-1, batch_size)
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

"""JAX, with each whole loop compiled, and the same cheap hash for noise as on the processor."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid, softplus

from benchmarks.gpu import Work
from benchmarks.sides.jax import _keys, _uniform

HALF = jnp.float16


def _work(function, summary, *arguments):
    jitted = jax.jit(function)
    arguments = jax.device_put(arguments)
    return Work(
        lambda: jax.block_until_ready(jitted(*arguments)),
        lambda result: float(summary(np.asarray(result, np.float64))),
    )


def _dot(left, right):
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


def _draw(fields, key):
    return (_uniform(fields.shape, key) < sigmoid(fields)).astype(HALF)


def gibbs(params, rows, n_steps):
    def run(W, b, c, start, keys):
        def sweep(v, key):
            return _draw(_dot(_draw(_dot(v, W) + c, key[0]), W.T) + b, key[1]), None

        return jax.lax.scan(sweep, start, keys)[0]

    W, b, c = params
    return _work(run, np.mean, np.float16(W), b, c, np.float16(rows), _keys(n_steps))


def anneal(params, rows, n_steps):
    def run(W, b, c, start, betas, keys):
        def step(v, inputs):
            before, beta, key = inputs
            x = _dot(v, W) + c
            gains = (softplus(beta * x) - softplus(before * x)).sum(1)
            gains += (beta - before) * (v * b).sum(1)
            return _draw(beta * (_dot(_draw(beta * x, key[0]), W.T) + b), key[1]), gains

        return jax.lax.scan(step, start, (betas[:-1], betas[1:], keys))[1].sum(0)

    W, b, c = params
    betas = np.linspace(0, 1, n_steps + 1, dtype=np.float32)
    return _work(run, np.mean, np.float16(W), b, c, np.float16(rows), betas, _keys(n_steps))


def epoch(params, rows, batch_size, rate):
    signs = np.float32([1, -1]).repeat(batch_size)[:, None]
    step = np.float32(rate / batch_size)

    def run(W, b, c, data, order, keys):
        def update(state, inputs):
            W, rounded, b, c, h = state
            index, key = inputs
            v = jnp.concatenate([data[index].astype(HALF), _draw(_dot(h, rounded.T) + b, key[0])])
            fields = _dot(v, rounded) + c
            terms = signs * sigmoid(fields)
            W += step * _dot(v.T, terms.astype(HALF))
            b += step * (signs * v).sum(0)
            c += step * terms.sum(0)
            return (W, W.astype(HALF), b, c, _draw(fields[batch_size:], key[1])), None

        state = W, W.astype(HALF), b, c, jnp.zeros((batch_size, len(c)), HALF)
        return jax.lax.scan(update, state, (order, keys))[0][0]

    order = np.random.default_rng(0).permutation(len(rows)).reshape(-1, batch_size)
    return _work(run, lambda W: abs(W).mean(), *params, rows, order, _keys(len(order)))


def potts(J, b, states, n_steps):
    n_chains, n_columns, n_letters = states.shape

    def run(blocks, biases, start, keys):
        def draw_column(v, inputs):
            column, key = inputs
            fields = _dot(v, blocks[column]) + biases[column]
            chosen = (fields - jnp.log(-jnp.log(_uniform(fields.shape, key[0])))).argmax(1)
            drawn = jax.nn.one_hot(chosen, n_letters, dtype=HALF)
            return jax.lax.dynamic_update_slice(v, drawn, (0, column * n_letters)), None

        return jax.lax.scan(draw_column, start, (jnp.arange(len(keys)) % n_columns, keys))[0]

    blocks = np.stack(np.split(np.float16(J), n_columns, axis=1))
    start = np.float16(states).reshape(n_chains, -1)
    arguments = blocks, b.reshape(n_columns, -1), start, _keys(n_steps * n_columns)
    return _work(run, lambda v: np.mean(v @ b), *arguments)

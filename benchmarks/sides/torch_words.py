"""The word model in PyTorch, with the savings of our kernels.

A group of tokens shares its noise words, each token's vector is fetched once a batch, and AdaGrad
steps only the rows that were touched, with one sum of squares a row.
"""

import numpy as np
import torch
from torch.nn import functional

from rbmkit.backends._kernels import NOISE_GROUP
from rbmkit.words.noise import AliasTable


class Trainer:
    def __init__(self, model, plan):
        self.plan, self.size, n_words = plan, model.context_size, model.n_words
        self.inputs = torch.tensor(model.inputs)
        self.outputs = torch.tensor(model.rows[n_words : 2 * n_words])
        self.positions = torch.tensor(model.positions[::-1].copy())
        self.squares = [torch.ones(n, 1) for n in (n_words, n_words, self.size)]
        self.offsets = torch.tensor(plan.offsets, dtype=torch.float32)
        self.alias = None if plan.noise is None else AliasTable(plan.noise)

    def loss(self, inputs, positions, outputs, is_within, targets):
        n_tokens = len(is_within)
        weighed = (
            inputs[i : i + n_tokens] * (positions[i] * is_within[:, i, None])
            for i in range(self.size)
        )
        h = functional.pad(functional.dropout(sum(weighed), self.plan.dropout), (0, 1), value=1)
        if self.alias is None:
            return functional.cross_entropy(h @ outputs.T, targets, reduction="sum")
        offsets, n_groups = self.offsets[targets], n_tokens // NOISE_GROUP
        data = (h * outputs[:n_tokens]).sum(1) + offsets[:n_tokens]
        noise = torch.baddbmm(
            offsets[n_tokens:].view(n_groups, 1, -1),
            h.view(n_groups, NOISE_GROUP, -1),
            outputs[n_tokens:].view(n_groups, -1, h.shape[1]).mT,
        )
        return functional.softplus(-data).sum() + functional.softplus(noise).sum()

    def _step(self, table, squares, rows, gradient, rate):
        if rows is None:
            squares += gradient.square().mean(1, keepdim=True)
            table.addcmul_(gradient, squares.rsqrt(), value=-rate)
            return
        rows, places = rows.unique(return_inverse=True)
        total = gradient.new_zeros(len(rows), gradient.shape[1]).index_add_(0, places, gradient)
        squares.index_add_(0, rows, total.square().mean(1, keepdim=True))
        table.index_add_(0, rows, total * squares[rows].rsqrt(), alpha=-rate)

    def train(self, run, loss, rate=0.1):
        """Train on whole batches of a run of tokens, and return the mean loss."""
        size, tokens, losses = self.plan.batch_size, torch.from_numpy(run).long(), []
        is_end = (tokens == 0).unfold(0, self.size, 1)
        is_within = (is_end.flip(1).cumsum(1).flip(1) == is_end.long()).float()
        for start in range(0, len(run) - self.size - size + 1, size):
            before = tokens[start : start + size + self.size - 1]
            targets, rows = tokens[start + self.size :][:size], None
            if self.alias:
                noise = self.alias.draw(size // NOISE_GROUP * self.plan.n_noise, start)
                targets = rows = torch.cat([targets, torch.from_numpy(noise)])
            outputs = self.outputs if rows is None else self.outputs.index_select(0, rows)
            leaves = [self.inputs.index_select(0, before), self.positions, outputs]
            leaves = [leaf.detach().requires_grad_() for leaf in leaves]
            value = loss(*leaves, is_within[start : start + size], targets)
            by_input, by_position, by_output = torch.autograd.grad(value, leaves)
            self._step(self.inputs, self.squares[0], before, by_input, rate)
            self._step(self.outputs, self.squares[1], rows, by_output, rate)
            self._step(self.positions, self.squares[2], None, by_position, rate / 3)
            losses.append(value.item() / size)
        return np.mean(losses)

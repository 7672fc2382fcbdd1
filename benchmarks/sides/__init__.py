"""The same work, as each library does it best.

A side has up to seven functions. Each prepares its arrays and returns one that does the work:

    gibbs(params, rows, n_steps)                    the last visible states
    categorical_gibbs(params, codes, n_steps)       the last codes
    anneal(params, base_bias, rows, n_steps)        the log weights
    epoch(params, rows, batch_size, rate)           the parameters after SML-1 with plain SGD
    pseudolikelihood(params, rows)                  the gradient of the weights
    transform(params, rows)                         the hidden means
    deep_updates(params, rates, batches, n_steps, clamped_steps, rate)
                                                    a DBM's averaged parameters after centred Adam

``params`` is (W, b, c), with W visible × hidden. All arrays are float32, except ``codes``: each
row's category in each column, as an integer. Those columns have equally many categories, and the
visible units go column by column.
"""

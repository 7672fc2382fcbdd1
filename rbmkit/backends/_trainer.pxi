# The boundary to the native training loop, in kernels/training/. It is part of _kernels.pyx.


cdef sparse_matrix as_sparse(csr, size_t n_rows, size_t n_cols) except *:
    cdef const int32_t[::1] starts = csr.indptr
    cdef const float[::1] values = csr.data
    cdef size_t row
    require(csr.shape == (n_rows, n_cols) and <size_t>starts.shape[0] == n_rows + 1)
    require(starts[0] == 0 and starts[n_rows] == values.shape[0] == len(csr.indices))
    for row in range(n_rows):
        require(starts[row] <= starts[row + 1])
    return sparse_matrix(&starts[0], as_words(csr.indices, n_cols), &values[0], n_rows)


cdef smooth_part as_smooth_part(part, size_t n_units, size_t n_rows, size_t n_cols) except *:
    """``part`` is a `Coefficients` of ``n_rows`` × ``n_cols``, whose functions have ``n_units``."""
    cdef smooth_part c
    memset(&c, 0, sizeof(c))
    c.values = as_matrix(part.values.reshape(n_rows, n_cols), n_rows, n_cols)
    c.first = as_matrix(part.first.reshape(n_rows, n_cols), n_rows, n_cols)
    c.second = as_matrix(part.second.reshape(n_rows, n_cols), n_rows, n_cols)
    if n_units:
        c.functions = as_sparse(part.functions, n_units, len(part.values))
        c.transposed = as_sparse(part.transposed, len(part.values), n_units)
    return c


cdef class Trainer:
    """The threads' working memory for a `TrainingPlan` on ``params``, which it changes in place.

    ``groups`` are the softmax columns. A Boltzmann machine has a ``sweep`` and ``bernoulli``, as
    `Kernels.run_pairwise_chains` takes them. ``connections`` are as in `Kernels.adam_step`.
    """

    cdef const kernel_table *table
    cdef trainer *c
    cdef training_plan plan
    cdef Direction params
    cdef object columns, connections

    def __cinit__(
        self, Kernels kernels not None, Direction params not None, plan, groups, sweep=None,
        bernoulli=None, connections=None,
    ):
        self.table, self.params = kernels.table, params
        self.columns, self.connections = (groups, sweep), connections
        self.plan.params = params.c
        self.plan.groups = kernels.as_groups(groups, params.n_inputs)
        if sweep is not None:
            self.plan.sweep = kernels.as_sweep(sweep, bernoulli, params.n_inputs)
            require(params.n_units >= params.n_inputs)
        self.plan.max_batch, self.plan.n_chains = plan.max_batch, plan.n_chains
        self.plan.n_steps, self.plan.n_completing = plan.n_steps, plan.n_completing
        self.plan.n_anchors = min(plan.n_anchors, plan.max_batch)
        require(self.plan.max_batch > 0 and self.plan.n_steps > 0)
        self.c = self.table.open_trainer(&self.plan, kernels.n_threads)
        succeed(self.c != NULL)

    def __dealloc__(self):
        if self.c:
            self.table.close_trainer(self.c)

    cdef training_run as_run(self, run) except *:
        cdef training_run job
        cdef const size_t[::1] order = run.order, edges = run.edges
        cdef size_t k, n_visible = self.params.n_inputs
        memset(&job, 0, sizeof(job))
        job.data, job.order, job.edges = as_bits(run.rows, n_visible), &order[0], &edges[0]
        job.n_updates, job.first_update = edges.shape[0] - 1, run.n_updates
        require(edges.shape[0] > 1 and edges[job.n_updates] <= <size_t>order.shape[0])
        for k in range(job.n_updates):
            require(edges[k] < edges[k + 1] <= edges[k] + self.plan.max_batch)
        for k in range(edges[0], edges[job.n_updates]):
            require(order[k] < job.data.n_rows)
        if self.plan.n_completing:
            job.free = as_bits(run.free, n_visible)
            require(job.free.n_rows == job.data.n_rows)
        if self.plan.n_chains:
            is_coupled = self.plan.sweep.columns != NULL
            job.chains = as_bits(run.chains, n_visible if is_coupled else self.params.n_units)
            require(job.chains.n_rows == self.plan.n_chains)
        job.fractions_done = as_doubles(run.fractions_done, job.n_updates)
        job.key, job.batch_size, job.is_streaming = run.key, run.batch_size, run.is_streaming
        job.learning_rate, job.weight_decay = run.learning_rate, run.weight_decay
        job.restart_share, job.is_continued = run.restart_share, run.is_continued
        return job

    cdef smooth_state as_smooth_state(self, rule) except *:
        cdef smooth_state c
        cdef size_t n_visible = self.params.n_inputs, n_features = self.params.n_units
        cdef size_t n_coupled = n_visible if self.plan.sweep.columns else 0, size
        memset(&c, 0, sizeof(c))
        size = len(rule.weights.values)
        c.weights = as_smooth_part(rule.weights, n_visible, size, n_features - n_coupled)
        size = len(rule.visible_bias.values)
        c.visible_bias = as_smooth_part(rule.visible_bias, n_visible, 1, size)
        c.hidden_bias = as_smooth_part(rule.hidden_bias, 0, 1, n_features)
        c.hidden_gain, c.small_norm, c.warm_up = rule.hidden_gain, rule.small_norm, rule.warm_up
        if n_coupled:
            own = rule.couplings
            size = len(own.theta.values)
            c.couplings = as_smooth_part(own.theta, n_visible, size, size)
            c.gains = as_matrix(own.gains, size, size)
            c.slopes = as_matrix(own.slopes, size, size)
            c.sharpness = as_matrix(own.sharpness, size, size)
            c.coupling_decay = own.decay
        return c

    cdef adam_state as_adam_state(self, rule) except *:
        cdef adam_state c
        memset(&c, 0, sizeof(c))
        c.arrays = as_adam_arrays(
            self.params, rule.average, rule.moments, rule.visible_offset, rule, self.connections
        )
        require(rule.moments is not None or rule.smooth is not None)
        c.hidden_offset = as_doubles(rule.state.hidden_offset, self.params.n_units)
        c.n_steps, c.offset_period = rule.state.n_steps, rule.offset_period
        c.usual_share, c.share_memory = rule.state.usual_share, rule.share_memory
        c.beta1, c.beta2, c.epsilon = rule.beta1, rule.beta2, rule.epsilon
        c.averaging, c.stream_updates = rule.averaging, rule.stream_updates
        return c

    def train(self, run):
        """Make the updates of a `ContrastiveRun`, until an RBM's weights cannot be rounded."""
        cdef training_run job = self.as_run(run)
        cdef adam_state adam
        cdef smooth_state smooth
        cdef jump_state jumps
        if run.adam is not None:
            adam = self.as_adam_state(run.adam)
            job.adam = &adam
            if run.adam.smooth is not None:
                smooth = self.as_smooth_state(run.adam.smooth)
                adam.smooth = &smooth
        if (own := run.jumps) is not None:
            require(self.plan.sweep.n_columns and self.plan.n_chains and self.plan.n_anchors)
            jumps = jump_state(own.age, own.rate, own.min_rate, own.share)
            job.jumps = &jumps
        with nogil:
            is_done = self.table.train_contrastive(self.c, &job)
        # Ctrl-C is raised as soon as this returns, so the results are recorded here.
        run.n_updates += job.n_made
        if job.adam:
            run.adam.state.n_steps, run.adam.state.usual_share = adam.n_steps, adam.usual_share
        if job.jumps:
            own.age, own.rate = jumps.age, jumps.rate
        succeed(is_done)

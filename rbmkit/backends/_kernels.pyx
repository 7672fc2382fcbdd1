# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The boundary to the C kernels: check shapes, hand over pointers, release the GIL."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport UINT16_MAX, int32_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

PADDING_BIAS = c_padding_bias


def instruction_sets():
    """The names of the kernels that this processor can run, fastest first."""
    names = []
    while supported_kernels(len(names)):
        names.append(supported_kernels(len(names)).name.decode())
    return names


def count_noise_groups(size_t n_tokens, size_t batch_size):
    """The rows of noise words that `Kernels.train_words` takes. Short chunks leave some unused."""
    batch_size = min(batch_size, n_tokens)
    n_batches = (n_tokens + batch_size - 1) // batch_size
    n_chunks = (batch_size + CHUNK_TOKENS - 1) // CHUNK_TOKENS
    return n_batches * n_chunks * (CHUNK_TOKENS // NOISE_GROUP)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("A kernel was given arrays whose shapes do not fit together.")
    return 0


cdef int succeed(bint done) except -1 nogil:
    if not done:
        raise MemoryError("A kernel could not allocate its working memory.")
    return 0


cdef bint is_padded(size_t length, size_t n_units) noexcept:
    return length >= n_units and length % ROW_PADDING == 0


cdef bit_rows as_bits(const uint64_t[:, ::1] rows, size_t n_units) except *:
    require(<size_t>rows.shape[1] == (n_units + 63) // 64)
    return bit_rows(<uint64_t *>&rows[0, 0], rows.shape[0], rows.shape[1])


cdef matrix as_matrix(const float[:, ::1] array, size_t n_rows, size_t n_cols) except *:
    require(<size_t>array.shape[0] == n_rows and <size_t>array.shape[1] == n_cols)
    return matrix(<float *>&array[0, 0], n_rows, n_cols, n_cols, False)


cdef float *as_padded(const float[::1] array, size_t n_units) except NULL:
    require(is_padded(array.shape[0], n_units))
    return <float *>&array[0]


cdef matrix as_padded_matrix(const float[:, ::1] array, size_t n_cols) except *:
    require(array.shape[0] and n_cols and is_padded(array.shape[1], n_cols))
    return matrix(<float *>&array[0, 0], array.shape[0], n_cols, array.shape[1], False)


cdef matrix as_shapes(shapes, size_t n_units) except *:
    require(len(shapes) == N_SHAPE_ROWS)
    return as_padded_matrix(shapes, n_units)


cdef const uint64_t *as_keys(const uint64_t[::1] keys, size_t length) except? NULL:
    require(<size_t>keys.shape[0] == length)
    return &keys[0]


cdef const int32_t *as_words(const int32_t[::1] words, size_t n_words) except NULL:
    cdef Py_ssize_t i
    cdef bint are_known = words.shape[0] > 0
    for i in range(words.shape[0]):
        are_known &= <size_t>words[i] < n_words
    require(are_known)
    return &words[0]


cdef double *as_doubles(const double[::1] array, size_t length) except? NULL:
    require(<size_t>array.shape[0] == length)
    return <double *>&array[0]


cdef bint cells_are_within(matrix cells, double limit) noexcept:
    cdef extent found = supported_kernels(0).find_extent(cells)
    return -limit <= found.low and found.high <= limit


cdef class Direction:
    """The weights and biases that give one layer's fields from the other's states.

    It points into padded arrays, and keeps them alive.
    """

    cdef layer c
    cdef size_t n_inputs, n_units
    cdef readonly object arrays

    def __cinit__(self, const float[:, ::1] weights not None, bias, input_bias, size_t n_units):
        self.c.weights = as_padded_matrix(weights, n_units)
        self.n_inputs, self.n_units = weights.shape[0], n_units
        self.c.bias = as_padded(bias, n_units)
        self.c.input_bias = as_padded(input_bias, self.n_inputs)
        self.arrays = weights, bias, input_bias

    def is_within(self, double limit):
        """Whether the weights and both biases hold only numbers of at most this magnitude."""
        return (
            cells_are_within(self.c.weights, limit)
            and cells_are_within(matrix(self.c.bias, 1, self.n_units, 0, False), limit)
            and cells_are_within(matrix(self.c.input_bias, 1, self.n_inputs, 0, False), limit)
        )

    cdef layer same_shape(self, Direction other) except *:
        require(other is not None and other.n_inputs == self.n_inputs)
        require(other.n_units == self.n_units and other.c.weights.stride == self.c.weights.stride)
        return other.c

    cdef layer transposed(self) noexcept:
        """The other direction, over the same memory."""
        cdef matrix weights = self.c.weights
        weights.n_rows, weights.n_cols, weights.is_transposed = self.n_units, self.n_inputs, True
        return layer(weights, self.c.input_bias, self.c.bias)

    cdef layer opposite(self, Direction other) except *:
        require(other is not None)
        require(other.n_inputs == self.n_units and other.n_units == self.n_inputs)
        return other.c


cdef void keep_chains(chain_layer *side, size_t first, size_t n_chains) noexcept:
    side.states.data += first * side.states.n_words
    side.values.data += first * side.values.stride
    side.base.data += first * side.base.stride
    side.states.n_rows = n_chains


cdef chain_run slice_of(
    chain_run run, size_t first, size_t n_chains, size_t step, size_t max_steps
) noexcept:
    """The part of ``run`` for some of its chains, and for ``max_steps`` from ``step`` on."""
    keep_chains(&run.visible, first, n_chains)
    keep_chains(&run.hidden, first, n_chains)
    run.from_hidden &= step == 0
    run.to_hidden &= run.n_steps - step <= max_steps
    run.first_step, run.n_steps = step, min(run.n_steps - step, max_steps)
    run.first_chain += first
    if run.free.data:
        run.free.data += first * run.free.n_words
        run.chain_keys += first
    if run.betas:
        run.betas += step * run.n_paths + (first if run.n_paths > 1 else 0)
    if run.log_weights:
        run.log_weights += first
    return run


cdef adam_update as_adam_arrays(
    Direction params, average, moments, mu, step, connections
) except *:
    """All of an `AdamStep` that is the same for each step of a run."""
    cdef adam_update job
    memset(&job, 0, sizeof(job))
    job.params = params.c
    job.average = params.same_shape(average.up)
    if moments is not None:
        job.first = params.same_shape(moments.first.up)
        job.second = params.same_shape(moments.second.up)
    job.visible_offset = as_padded(mu, params.n_inputs)
    job.hidden_bias_gain = step.hidden_bias_gain
    if connections is not None:
        job.connections = as_bits(connections, params.n_units)
        require(job.connections.n_rows == params.n_inputs)
    if step.row_gains is not None:
        job.row_gains = as_matrix(step.row_gains[None], 1, params.n_inputs).data
    if (own := step.by_column) is not None:
        job.by_column = as_padded_matrix(own.settings, params.n_units)
        job.row_l1s = as_matrix(own.row_l1s[None], 1, params.n_inputs).data
        job.l1_reach = own.l1_reach
        require(job.by_column.n_rows == N_COLUMN_SETTINGS)
    return job


cdef class FixedModel:
    """The weights of ``up`` in 16 bits. ``groups`` are its softmax columns, or None.

    ``scale`` is 0 until `round` has found that the weights fit.
    """

    cdef const kernel_table *table
    cdef fixed_model *c
    cdef Direction up
    cdef object groups
    cdef readonly float scale

    def __cinit__(self, Kernels kernels not None, Direction up not None, groups):
        cdef column_set own = column_set(NULL, 0)
        if groups is not None:
            own = kernels.as_groups(groups, up.n_inputs)
        self.table, self.up, self.groups = kernels.table, up, groups
        self.c = self.table.open_fixed_model(up.c, own)
        succeed(self.c != NULL)

    def __dealloc__(self):
        if self.c:
            self.table.close_fixed_model(self.c)

    def round(self, int n_threads):
        """Take up the present weights and biases."""
        with nogil:
            self.scale = self.table.round_fixed_model(self.c, n_threads)

    def infer(self, rows, means, draws, uint64_t key, int n_threads):
        """Fill in the hidden means and draws of the rounded model, for packed visible states."""
        cdef inference job
        memset(&job, 0, sizeof(job))
        job.units, job.key, job.bits = self.up.c, key, as_bits(rows, self.up.n_inputs)
        job.means = as_matrix(means, job.bits.n_rows, self.up.n_units)
        job.draws = as_bits(draws, self.up.n_units)
        require(self.scale > 0 and job.draws.n_rows == job.bits.n_rows)
        with nogil:
            succeed(self.table.infer_fixed(self.c, &job, n_threads))

    cdef int require_support(self, Direction up, const chain_run *run) except -1:
        require(self.scale > 0 and up is self.up and run.hidden.bernoulli == NULL)
        require(run.visible.values.data == NULL)
        require(run.n_paths <= 1 and not run.to_hidden)
        return require(run.log_weights == NULL or not run.from_hidden)


cdef class Kernels:
    """The kernels for one instruction set, on some number of threads."""

    cdef const kernel_table *table
    cdef readonly str instruction_set
    cdef readonly int n_threads

    def __cinit__(self, str instruction_set, int n_threads):
        self.table = supported_kernels(instruction_sets().index(instruction_set))
        self.instruction_set = instruction_set
        self.n_threads = max(n_threads, 1)

    cdef column_set as_columns(self, const column[::1] columns, size_t n_units) except *:
        cdef Py_ssize_t k
        for k in range(columns.shape[0]):
            require(columns[k].type < self.table.n_unit_types and columns[k].n_units > 0)
            require(<size_t>columns[k].first_unit + columns[k].n_units <= n_units)
        return column_set(&columns[0], columns.shape[0])

    cdef column_set as_groups(self, groups, size_t n_units) except *:
        cdef column_set all_groups = self.as_columns(groups, n_units)
        cdef column own
        cdef size_t end = 0
        for own in all_groups.columns[:all_groups.n_columns]:
            require(own.first_unit >= end)
            end = own.first_unit + own.n_units
        return all_groups

    cdef column_set as_sweep(self, columns, bernoulli, size_t n_units) except *:
        """All columns in turn. A record of several ``bernoulli`` units comes before theirs."""
        cdef column_set sweep = self.as_columns(columns, n_units)
        cdef const uint64_t *is_bit = as_bits(bernoulli, n_units).data
        cdef column own
        cdef size_t end = 0
        for own in sweep.columns[:sweep.n_columns]:
            require(own.first_unit == end)
            if own.n_units > 1 and is_bit[end // 64] >> end % 64 & 1:
                require(own.n_units <= MAX_EXCLUSIVE_BITS)
            else:
                end += own.n_units
        require(end == n_units)
        return sweep

    cdef chain_layer as_chain_layer(self, layer units, side) except *:
        """``side`` is a result of `chains.layer_states`."""
        cdef chain_layer c
        cdef size_t n_units = units.weights.n_cols
        states, values, types, base = side
        memset(&c, 0, sizeof(c))
        c.units, c.states = units, as_bits(states, n_units)
        if types is not None:
            columns, bernoulli, continuous, shapes = types
            if shapes is not None:
                c.shapes = as_shapes(shapes, n_units)
            c.columns = self.as_columns(columns, n_units)
            c.bernoulli = as_bits(bernoulli, n_units).data
            c.continuous = as_bits(continuous, n_units).data
        if types is not None and values is not None:
            c.values = as_matrix(values, c.states.n_rows, n_units)
        if base is not None and base.ndim == 1:
            c.base.data = as_padded(base, n_units)
        elif base is not None:
            c.base = as_padded_matrix(base, n_units)
            require(c.base.n_rows == c.states.n_rows)
        return c

    def infer(self, Direction units not None, rows, means, free_energy, draws, uint64_t key):
        """Fill in whichever outputs are given, for Bernoulli units whose inputs are ``rows``."""
        cdef inference job
        cdef size_t n_rows = len(rows)
        memset(&job, 0, sizeof(job))
        job.units, job.key = units.c, key
        if rows.dtype.kind == "u":
            job.bits = as_bits(rows, units.n_inputs)
        else:
            job.values = as_matrix(rows, n_rows, units.n_inputs)
        if means is not None:
            job.means = as_matrix(means, n_rows, units.n_units)
        if draws is not None:
            job.draws = as_bits(draws, units.n_units)
            require(job.draws.n_rows == n_rows)
        if free_energy is not None:
            job.free_energy = as_doubles(free_energy, n_rows)
        with nogil:
            succeed(self.table.infer(&job, self.n_threads))

    def run_chains(
        self, Direction up not None, Direction down, FixedModel fixed, run, visible, hidden,
        log_weights, size_t first_chain, size_t slice_chains,
    ):
        """Advance the two layers of a `ChainRun` in place, ``slice_chains`` chains at a time.

        With ``fixed``, the chains run on its weights. Otherwise, with no ``down``, the weights are
        transposed a block at a time as they are used.
        """
        cdef chain_run job, part
        cdef size_t first, step, n_chains = len(log_weights)
        cdef size_t max_steps = REFRESH_STEPS if fixed is None else FIXED_SLICE_STEPS
        memset(&job, 0, sizeof(job))
        job.hidden = self.as_chain_layer(up.c, hidden)
        job.visible = self.as_chain_layer(up.opposite(down) if down else up.transposed(), visible)
        require(job.visible.states.n_rows == job.hidden.states.n_rows == n_chains)
        require(slice_chains and (down or not job.hidden.values.data))
        job.key, job.n_steps, job.first_chain = run.key, run.n_steps, first_chain
        job.from_hidden, job.to_hidden = run.from_hidden, run.to_hidden
        if run.clamp is not None:
            job.free = as_bits(run.clamp.free, up.n_inputs)
            job.chain_keys = as_keys(run.clamp.keys, n_chains)
            require(job.free.n_rows == n_chains and not job.from_hidden)
        if run.betas is not None:
            betas = run.betas.astype(float).ravel()
            job.n_paths = n_chains if run.betas.ndim == 2 else 1
            job.betas = as_doubles(betas, (job.n_steps + 1) * job.n_paths)
            job.log_weights = as_doubles(log_weights, n_chains)
            require(job.visible.base.data and job.hidden.base.data)
        if fixed is not None:
            job.log_weights = job.log_weights if run.weighs else NULL
            fixed.require_support(up, &job)
        for first in range(0, n_chains, slice_chains):
            for step in range(0, job.n_steps, max_steps):
                part = slice_of(job, first, min(slice_chains, n_chains - first), step, max_steps)
                with nogil:
                    if fixed is None:
                        succeed(self.table.run_chains(&part, self.n_threads))
                    else:
                        succeed(fixed.table.run_fixed_chains(fixed.c, &part, self.n_threads))
                PyErr_CheckSignals()

    def infer_drelu(self, fields, shapes, size_t n_units, cumulants, statistics, draws, keys):
        """Fill in whichever outputs are given, for dReLU units in these padded fields."""
        cdef drelu_inference job
        memset(&job, 0, sizeof(job))
        job.fields, job.shapes = as_padded_matrix(fields, n_units), as_shapes(shapes, n_units)
        if cumulants is not None:
            job.cumulants = as_doubles(cumulants, job.fields.n_rows)
        if statistics is not None:
            job.statistics = as_matrix(statistics, job.fields.n_rows, N_SHAPE_ROWS * n_units)
        if draws is not None:
            job.draws = as_matrix(draws, job.fields.n_rows, n_units)
            job.row_keys = as_keys(keys, job.fields.n_rows)
        with nogil:
            self.table.infer_drelu(&job, self.n_threads)

    def run_pairwise_chains(
        self, Direction units not None, Direction up, Direction down, columns, bernoulli, run,
        states, size_t first_step, size_t n_steps, bases, gaps, log_weights,
    ):
        """Make some of the sweeps of a `ChainRun` on ``states``, in place.

        ``up`` and ``down`` are those of any hidden units, and ``bases`` of both layers.
        """
        cdef pairwise_run job
        cdef size_t n_units = units.n_units, n_chains = len(states)
        memset(&job, 0, sizeof(job))
        job.units, job.columns = units.c, self.as_sweep(columns, bernoulli, n_units)
        job.bernoulli = as_bits(bernoulli, n_units).data
        if up is not None:
            job.up, job.down = up.c, up.opposite(down)
            require(up.n_inputs == n_units)
        require(n_units == units.n_inputs and n_chains > 0)
        job.states = as_bits(states, n_units)
        job.key, job.first_step, job.n_steps = run.key, first_step, n_steps
        if run.clamp is not None:
            job.free = as_bits(run.clamp.free, n_units)
            job.chain_keys = as_keys(run.clamp.keys, n_chains)
            require(job.free.n_rows == n_chains)
        if bases is not None:
            base, hidden_base = bases
            job.hidden_base = as_padded(hidden_base, job.up.weights.n_cols)
            betas = run.betas[first_step:first_step + n_steps + 1].astype(float)
            job.base, job.betas = as_padded(base, n_units), as_doubles(betas, n_steps + 1)
            job.gaps = as_doubles(gaps, n_chains)
            job.log_weights = as_doubles(log_weights, n_chains)
        with nogil:
            succeed(self.table.run_pairwise_chains(&job, self.n_threads))

    def run_sparse_chains(
        self, const int32_t[::1] starts, const int32_t[::1] neighbours, const float[::1] couplings,
        const float[::1] bias, run, states, size_t first_step, size_t n_steps,
        const float[::1] base, gaps, log_weights,
    ):
        """As `run_pairwise_chains`, for the three arrays of a CSR matrix of couplings."""
        cdef sparse_run job
        cdef size_t unit, n_units = bias.shape[0], n_chains = len(states)
        memset(&job, 0, sizeof(job))
        require(n_units > 0 and n_chains > 0 and <size_t>starts.shape[0] == n_units + 1)
        require(starts[0] == 0 and starts[n_units] == neighbours.shape[0] == couplings.shape[0])
        for unit in range(n_units):
            require(starts[unit] <= starts[unit + 1])
        job.n_units, job.starts, job.bias = n_units, &starts[0], &bias[0]
        if starts[n_units]:
            job.neighbours, job.couplings = as_words(neighbours, n_units), &couplings[0]
        job.states = as_bits(states, n_units)
        job.key, job.first_step, job.n_steps = run.key, first_step, n_steps
        if run.clamp is not None:
            job.free = as_bits(run.clamp.free, n_units)
            job.chain_keys = as_keys(run.clamp.keys, n_chains)
            require(job.free.n_rows == n_chains)
        if base is not None:
            require(<size_t>base.shape[0] == n_units)
            betas = run.betas[first_step:first_step + n_steps + 1].astype(float)
            job.base, job.betas = &base[0], as_doubles(betas, n_steps + 1)
            job.gaps = as_doubles(gaps, n_chains)
            job.log_weights = as_doubles(log_weights, n_chains)
        with nogil:
            succeed(self.table.run_sparse_chains(&job, self.n_threads))

    def condition_pairwise(self, fields, size_t n_units, groups, bernoulli, rows, values):
        """``rows`` and ``values`` may both be None."""
        cdef pairwise_conditionals job
        memset(&job, 0, sizeof(job))
        job.fields, job.groups = as_padded_matrix(fields, n_units), self.as_columns(groups, n_units)
        job.bernoulli = as_bits(bernoulli, n_units).data
        if rows is not None:
            job.rows, job.values = as_bits(rows, n_units), as_doubles(values, job.fields.n_rows)
            require(job.rows.n_rows == job.fields.n_rows)
        with nogil:
            succeed(self.table.condition_pairwise(&job, self.n_threads))

    def count_neighbours(
        self, const uint16_t[:, ::1] codes not None, const uint16_t[:, ::1] own not None,
        uint16_t min_matches, uint32_t[::1] counts not None,
    ):
        cdef neighbour_count job = neighbour_count(
            &codes[0, 0], &own[0, 0], codes.shape[0], own.shape[0], own.shape[1], min_matches,
            &counts[0],
        )
        require(codes.shape[1] == own.shape[1] <= UINT16_MAX and counts.shape[0] == own.shape[0])
        with nogil:
            succeed(self.table.count_neighbours(&job, self.n_threads))

    def add_product(self, sums, left, right, size_t n_cols):
        """sums += left · right, of which the first and the last are padded. Left may be bits."""
        cdef matrix c = as_padded_matrix(sums, n_cols), b = as_padded_matrix(right, n_cols)
        cdef matrix a = matrix(NULL, 0, 0, 0, False)
        cdef bit_rows bits = bit_rows(NULL, 0, 0)
        if left.dtype.kind == "u":
            bits = as_bits(left, b.n_rows)
            require(bits.n_rows == c.n_rows)
        else:
            a = as_matrix(left, c.n_rows, b.n_rows)
        with nogil:
            self.table.add_product(c, a, bits, b, self.n_threads)

    def condition_columns(
        self, Direction up not None, rows, fields, columns, double[:, ::1] values not None,
        double[:, :, ::1] log_probabilities not None, Direction gradient, shifts,
        float gradient_scale,
    ):
        cdef column_run job
        cdef column own
        cdef size_t end = 0
        memset(&job, 0, sizeof(job))
        job.up, job.fields = up.c, as_padded_matrix(fields, up.n_units)
        job.rows = as_matrix(rows, job.fields.n_rows, up.n_inputs)
        job.columns = self.as_columns(columns, up.n_inputs)
        job.n_tasks, job.max_levels = values.shape[0], log_probabilities.shape[2]
        require(<size_t>log_probabilities.shape[0] == job.n_tasks)
        require(<size_t>values.shape[1] == <size_t>log_probabilities.shape[1] == job.rows.n_rows)
        for own in job.columns.columns[:job.columns.n_columns]:
            require(own.first_unit >= end and 0 < own.n_levels <= job.max_levels)
            require(own.n_units == 1 or own.n_units == own.n_levels)
            end = own.first_unit + own.n_units
        job.values, job.log_probabilities = &values[0, 0], &log_probabilities[0, 0, 0]
        if gradient is not None:
            job.gradient, job.gradient_scale = up.same_shape(gradient), gradient_scale
            job.shifts = as_padded_matrix(shifts, up.n_units)
            require(job.shifts.n_rows == job.n_tasks * job.rows.n_rows)
        with nogil:
            succeed(self.table.condition_columns(&job, self.n_threads))

    def run_mean_field(
        self, Direction up not None, columns, steps, rows, weights, means, hidden_means,
        Direction gradient,
    ):
        """Make the `MeanFieldSteps`, and fill in the means or add to the gradient."""
        cdef mean_field_run job
        cdef column own
        cdef size_t end = 0
        cdef const float[::1] rates = steps.rates
        memset(&job, 0, sizeof(job))
        job.up, job.rows = up.c, as_matrix(rows, len(rows), up.n_inputs)
        job.columns = self.as_columns(columns, up.n_inputs)
        for own in job.columns.columns[:job.columns.n_columns]:
            require(own.first_unit == end)
            end += own.n_units
        job.n_steps, job.damping, job.rates = steps.n_steps, steps.damping, &rates[0]
        require(end == up.n_inputs == <size_t>rates.shape[0] and job.n_steps > 0)
        if weights is not None:
            job.weights = as_matrix(weights, job.rows.n_rows, job.columns.n_columns)
        if means is not None:
            job.means = as_matrix(means, job.rows.n_rows, up.n_inputs)
            job.hidden_means = as_matrix(hidden_means, job.rows.n_rows, up.n_units)
        if gradient is not None:
            job.gradient = up.same_shape(gradient)
        with nogil:
            succeed(self.table.run_mean_field(&job, self.n_threads))

    def add_outer_sum(
        self, Direction target not None, rows, means, const float[::1] weights not None, float keep,
        float scale,
    ):
        cdef outer_sum job
        job.target, job.keep, job.scale = target.c, keep, scale
        job.rows = as_bits(rows, target.n_inputs)
        job.means = as_matrix(means, job.rows.n_rows, target.n_units)
        require(<size_t>weights.shape[0] == job.rows.n_rows)
        job.weights = &weights[0]
        with nogil:
            succeed(self.table.add_outer_sum(&job, self.n_threads))

    def adam_step(
        self, Direction params not None, Direction gradient, moments, mu, lam, step, connections
    ):
        """``mu`` and ``lam`` are the visible and hidden offsets of ``step``, padded with zeros."""
        cdef adam_update job = as_adam_arrays(
            params, moments.average, moments, mu, step, connections
        )
        job.gradient = params.same_shape(gradient)
        job.hidden_offset = as_padded(lam, params.n_units)
        job.rate, job.gradient_scale = step.rate, step.gradient_scale
        job.weight_decay, job.averaging = step.weight_decay, step.averaging
        job.beta1, job.beta2, job.epsilon = step.beta1, step.beta2, step.epsilon
        with nogil:
            succeed(self.table.adam_step(&job, self.n_threads))

    def pseudolikelihood(
        self, Direction up not None, Direction down, rows, values, Direction gradient, float scale
    ):
        cdef pseudolikelihood_run job
        memset(&job, 0, sizeof(job))
        job.up, job.down = up.c, up.opposite(down)
        job.rows = as_bits(rows, up.n_inputs)
        job.values = as_doubles(values, job.rows.n_rows)
        if gradient is not None:
            job.gradient, job.gradient_scale = up.same_shape(gradient), scale
        with nogil:
            succeed(self.table.pseudolikelihood(&job, self.n_threads))

    def block_pseudolikelihood(
        self, Direction up not None, rows, blocks, values, Direction gradient, float scale
    ):
        cdef block_run job
        cdef const uint32_t[::1] starts = blocks.starts, units = blocks.units
        cdef Py_ssize_t k
        require(starts.shape[0] > 1 and starts[starts.shape[0] - 1] == units.shape[0])
        for k in range(starts.shape[0] - 1):
            require(starts[k] < starts[k + 1] <= starts[k] + MAX_BLOCK_SIZE)
        for k in range(units.shape[0]):
            require(units[k] < up.n_inputs)
        job.up, job.rows = up.c, as_bits(rows, up.n_inputs)
        job.n_blocks, job.starts, job.units = starts.shape[0] - 1, &starts[0], &units[0]
        job.values = as_doubles(values, job.rows.n_rows)
        job.gradient, job.gradient_scale = up.same_shape(gradient), scale
        with nogil:
            succeed(self.table.block_pseudolikelihood(&job, self.n_threads))

    def enumerate(self, Direction units not None, uint64_t first, size_t block_size, log_sums):
        cdef enumeration job
        job.units, job.first_block, job.block_size = units.c, first, block_size
        job.n_blocks = len(log_sums)
        job.log_sums = as_doubles(log_sums, job.n_blocks)
        require(units.n_inputs < 64)
        n_looped = units.n_inputs - min(units.n_inputs, <size_t>TABULATED_INPUTS)
        require((first + job.n_blocks) * block_size <= (<uint64_t>1) << n_looped)
        with nogil:
            succeed(self.table.enumerate(&job, self.n_threads))

    def transpose(self, Direction source not None, Direction target):
        source.opposite(target)
        with nogil:
            self.table.transpose(source.c.weights, target.c.weights, self.n_threads)

    def draw_bits(self, probabilities, const uint64_t[::1] row_keys not None, bits):
        cdef matrix values = as_matrix(probabilities, len(row_keys), probabilities.shape[1])
        cdef bit_rows rows = as_bits(bits, values.n_cols)
        require(rows.n_rows == values.n_rows)
        with nogil:
            self.table.draw_bits(values, &row_keys[0], rows, self.n_threads)

    def pack_bits(self, const unsigned char[:, ::1] cells not None, size_t n_cols, one, bits):
        """``cells`` is the bytes of the rows, and ``one`` the bit pattern of 1 in their type."""
        cdef packing job = packing(
            &cells[0, 0], n_cols, cells.shape[1] // n_cols, one, as_bits(bits, n_cols)
        )
        require(job.bits.n_rows == <size_t>cells.shape[0])
        with nogil:
            is_binary = self.table.pack_bits(&job, self.n_threads)
        return is_binary

    def find_extent(self, const float[:, ::1] values not None):
        """The lowest and the highest value, or NaN twice; and whether there are no others."""
        cdef size_t n_cells = values.shape[0] * values.shape[1]
        cdef matrix cells = matrix(<float *>&values[0, 0], 1, n_cells, n_cells, False)
        cdef extent found
        require(n_cells > 0)
        with nogil:
            found = self.table.find_extent(cells)
        return found.low, found.high, found.two_valued

    def count_bits(self, rows, weights, counts):
        cdef bit_rows bits = as_bits(rows, len(counts))
        cdef double *row_weights = NULL if weights is None else as_doubles(weights, bits.n_rows)
        cdef double *totals = as_doubles(counts, 64 * bits.n_words)
        with nogil:
            self.table.count_bits(bits, row_weights, totals)

    def train_words(
        self, table, size_t n_cols, squares, tokens, noise, const float[::1] offsets not None, step
    ):
        """``tokens`` begins with a context. ``noise`` has a row for each group, or is None."""
        cdef word_training job
        memset(&job, 0, sizeof(job))
        job.table, job.n_words = as_padded_matrix(table, n_cols), offsets.shape[0]
        require(n_cols > 1 and job.table.n_rows > 2 * job.n_words + NORMALIZER_ROWS)
        job.context_size = job.table.n_rows - 2 * job.n_words - NORMALIZER_ROWS
        job.squares = as_matrix(squares, job.table.n_rows, 2).data
        job.offsets = &offsets[0]
        require(<size_t>len(tokens) > job.context_size and step.batch_size > 0)
        job.tokens = as_words(tokens, job.n_words) + job.context_size
        job.n_tokens = len(tokens) - job.context_size
        job.batch_size = min(<size_t>step.batch_size, job.n_tokens)
        if noise is not None:
            require(noise.flags.c_contiguous)
            require(len(noise) == count_noise_groups(job.n_tokens, job.batch_size))
            job.noise, job.n_noise = as_words(noise.ravel(), job.n_words), noise.shape[1]
        job.word_rate, job.shared_rate = step.word_rate, step.shared_rate
        job.learns_log_z, job.dropout, job.key = step.learns_log_z, step.dropout, step.key
        with nogil:
            succeed(self.table.train_words(&job, self.n_threads))

    def predict_words(self, contexts, outputs, size_t n_cols, probabilities, log_z):
        cdef word_prediction job
        job.contexts = as_padded_matrix(contexts, n_cols)
        job.outputs = as_padded_matrix(outputs, n_cols)
        job.probabilities = as_padded_matrix(probabilities, job.outputs.n_rows)
        require(job.probabilities.n_rows == job.contexts.n_rows)
        job.log_z = as_doubles(log_z, job.contexts.n_rows)
        with nogil:
            self.table.predict_words(&job, self.n_threads)


include "_trainer.pxi"

# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The boundary to the C kernels: check shapes, hand over pointers, release the GIL."""

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

ROW_PADDING = c_row_padding
PADDING_BIAS = c_padding_bias
TABULATED_INPUTS = c_tabulated_inputs
CHUNK_TOKENS = c_chunk_tokens
NOISE_GROUP = c_noise_group
NORMALIZER_ROWS = c_normalizer_rows
END_OF_SENTENCE = c_end_of_sentence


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
    n_chunks = (batch_size + c_chunk_tokens - 1) // c_chunk_tokens
    return n_batches * n_chunks * (c_chunk_tokens // c_noise_group)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("A kernel was given arrays whose shapes do not fit together.")
    return 0


cdef int succeed(bint done) except -1:
    if not done:
        raise MemoryError("A kernel could not allocate its working memory.")
    return 0


cdef bint is_padded(size_t length, size_t n_units) noexcept:
    return length >= n_units and length % c_row_padding == 0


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


cdef class Direction:
    """One direction of a model, over padded arrays that it keeps alive."""

    cdef layer c
    cdef size_t n_inputs, n_units
    cdef object arrays

    def __cinit__(self, const float[:, ::1] weights, bias, input_bias, size_t n_units):
        self.n_inputs, self.n_units = weights.shape[0], n_units
        require(self.n_inputs and n_units and is_padded(weights.shape[1], n_units))
        self.c.weights = matrix(
            <float *>&weights[0, 0], self.n_inputs, n_units, weights.shape[1], False
        )
        self.c.bias = as_padded(bias, n_units)
        self.c.input_bias = as_padded(input_bias, self.n_inputs)
        self.arrays = weights, bias, input_bias

    cdef layer twin(self, Direction other) except *:
        require(other is not None and other.n_inputs == self.n_inputs)
        require(other.n_units == self.n_units and other.c.weights.stride == self.c.weights.stride)
        return other.c

    cdef layer turned(self) noexcept:
        """The other direction, over the same memory."""
        cdef matrix weights = self.c.weights
        weights.n_rows, weights.n_cols, weights.is_transposed = self.n_units, self.n_inputs, True
        return layer(weights, self.c.input_bias, self.c.bias)

    cdef layer opposite(self, Direction other) except *:
        require(other is not None)
        require(other.n_inputs == self.n_units and other.n_units == self.n_inputs)
        return other.c


cdef class UnitTypes:
    """Which units are not Bernoulli, over arrays that it keeps alive."""

    cdef unit_types c
    cdef size_t n_units
    cdef object arrays

    def __cinit__(
        self, const uint32_t[::1] groups not None, const uint32_t[::1] reals not None, bernoulli,
        size_t n_units,
    ):
        cdef Py_ssize_t k
        require(groups.shape[0] % 2 == 0 and len(bernoulli) == 1)
        for k in range(1, groups.shape[0]):
            require(groups[k - 1] + k % 2 <= groups[k] <= n_units)
        for k in range(reals.shape[0]):
            require(reals[k] < n_units)
        self.c = unit_types(
            groups.shape[0] // 2, reals.shape[0], &groups[0], &reals[0],
            as_bits(bernoulli, n_units).data,
        )
        self.n_units, self.arrays = n_units, (groups, reals, bernoulli)


cdef int take_chains(chain_run *run, chains) except -1:
    cdef size_t n_visible = run.up.weights.n_rows
    cdef UnitTypes types = chains.types
    cdef const uint64_t[::1] keys
    run.visible = as_bits(chains.visible, n_visible)
    run.hidden = as_bits(chains.hidden, run.up.weights.n_cols)
    require(run.visible.n_rows == run.hidden.n_rows)
    if types is not None:
        require(types.n_units == n_visible)
        run.types = types.c
    if run.types.n_reals:
        run.values = as_matrix(chains.values, run.visible.n_rows, n_visible)
    if chains.free is not None:
        run.free, keys = as_bits(chains.free, n_visible), chains.keys
        require(run.free.n_rows == run.visible.n_rows == <size_t>keys.shape[0])
        require(not run.from_hidden)
        run.chain_keys = &keys[0]
    return 0


cdef int take_path(chain_run *run, path) except -1:
    cdef size_t n_chains = run.visible.n_rows
    cdef matrix bases
    betas, base_visible, base_hidden, log_weights, run.to_hidden = path
    run.has_own_betas = betas.ndim == 2
    require(betas.flags.c_contiguous)
    n_paths = n_chains if run.has_own_betas else 1
    run.betas = as_doubles(betas.ravel(), (run.n_steps + 1) * n_paths)
    run.base_visible = as_padded(base_visible, run.up.weights.n_rows)
    if base_hidden.ndim == 2:
        bases = as_padded_matrix(base_hidden, run.up.weights.n_cols)
        require(bases.n_rows == n_chains)
        run.base_hidden, run.base_stride = bases.data, bases.stride
    else:
        run.base_hidden = as_padded(base_hidden, run.up.weights.n_cols)
    run.log_weights = as_doubles(log_weights, n_chains)
    return 0


cdef class Kernels:
    """The kernels for one instruction set, on some number of threads."""

    cdef const kernel_table *table
    cdef readonly str instruction_set
    cdef readonly int n_threads

    def __cinit__(self, str instruction_set, int n_threads):
        self.table = supported_kernels(instruction_sets().index(instruction_set))
        self.instruction_set = instruction_set
        self.n_threads = max(n_threads, 1)

    def infer(
        self, Direction units not None, bits, values, means, draws, free_energy, uint64_t key
    ):
        cdef inference job
        cdef size_t n_rows = len(values if bits is None else bits)
        memset(&job, 0, sizeof(job))
        job.units, job.key = units.c, key
        if bits is not None:
            job.bits = as_bits(bits, units.n_inputs)
        else:
            job.values = as_matrix(values, n_rows, units.n_inputs)
        if means is not None:
            job.means = as_matrix(means, n_rows, units.n_units)
        if draws is not None:
            job.draws = as_bits(draws, units.n_units)
            require(job.draws.n_rows == n_rows)
        if free_energy is not None:
            job.free_energy = as_doubles(free_energy, n_rows)
        with nogil:
            done = self.table.infer(&job, self.n_threads)
        succeed(done)

    def run_chains(
        self, Direction up not None, Direction down, chains, bint from_hidden, size_t n_steps,
        size_t first_step, size_t first_chain, uint64_t key, path,
    ):
        """``path`` is None, or (betas, the two base biases, log weights, to_hidden).

        With no ``down``, the weights are transposed a block at a time as they are used.
        """
        cdef chain_run run
        memset(&run, 0, sizeof(run))
        run.up, run.down = up.c, up.turned() if down is None else up.opposite(down)
        run.from_hidden, run.key = from_hidden, key
        run.n_steps, run.first_step, run.first_chain = n_steps, first_step, first_chain
        take_chains(&run, chains)
        if path is not None:
            take_path(&run, path)
        with nogil:
            done = self.table.run_chains(&run, self.n_threads)
        succeed(done)

    def add_product(self, sums, left, right, size_t n_cols):
        """sums += left · right, of which the first and the last are padded."""
        cdef multiplication job
        job.sums, job.right = as_padded_matrix(sums, n_cols), as_padded_matrix(right, n_cols)
        job.left = as_matrix(left, job.sums.n_rows, job.right.n_rows)
        with nogil:
            self.table.add_product(&job, self.n_threads)

    def condition_columns(
        self, Direction up not None, rows, fields, const column_levels[::1] columns not None,
        double[:, ::1] values not None, double[:, :, ::1] log_chances not None, Direction gradient,
        shifts, float gradient_scale,
    ):
        cdef column_run job
        cdef size_t k, end = 0
        memset(&job, 0, sizeof(job))
        job.up, job.fields = up.c, as_padded_matrix(fields, up.n_units)
        job.rows = as_matrix(rows, job.fields.n_rows, up.n_inputs)
        job.columns, job.n_columns = &columns[0], columns.shape[0]
        job.n_shares, job.most_levels = values.shape[0], log_chances.shape[2]
        require(<size_t>log_chances.shape[0] == job.n_shares)
        require(<size_t>values.shape[1] == <size_t>log_chances.shape[1] == job.rows.n_rows)
        for k in range(job.n_columns):
            require(columns[k].first_unit >= end and 0 < columns[k].n_levels <= job.most_levels)
            require(columns[k].n_units == 1 or columns[k].n_units == columns[k].n_levels)
            end = <size_t>columns[k].first_unit + columns[k].n_units
        require(end <= up.n_inputs)
        job.values, job.log_chances = &values[0, 0], &log_chances[0, 0, 0]
        if gradient is not None:
            job.gradient, job.gradient_scale = up.twin(gradient), gradient_scale
            job.shifts = as_padded_matrix(shifts, up.n_units)
            require(job.shifts.n_rows == job.n_shares * job.rows.n_rows)
        with nogil:
            done = self.table.condition_columns(&job, self.n_threads)
        succeed(done)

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
            done = self.table.add_outer_sum(&job, self.n_threads)
        succeed(done)

    def adam_step(
        self, Direction params not None, Direction gradient, Direction first, Direction second, Direction average,
        visible_offset, hidden_offset, step,
    ):
        cdef adam_update job
        job.params, job.gradient = params.c, params.twin(gradient)
        job.first, job.second = params.twin(first), params.twin(second)
        job.average = params.twin(average)
        job.visible_offset = as_padded(visible_offset, params.n_inputs)
        job.hidden_offset = as_padded(hidden_offset, params.n_units)
        job.rate, job.gradient_scale = step.rate, step.gradient_scale
        job.weight_decay, job.averaging = step.weight_decay, step.averaging
        job.beta1, job.beta2, job.epsilon = step.beta1, step.beta2, step.epsilon
        with nogil:
            done = self.table.adam_step(&job, self.n_threads)
        succeed(done)

    def pseudolikelihood(
        self, Direction up not None, Direction down, rows, values, Direction gradient, float gradient_scale
    ):
        cdef pseudolikelihood_run job
        memset(&job, 0, sizeof(job))
        job.up, job.down = up.c, up.opposite(down)
        job.rows = as_bits(rows, up.n_inputs)
        job.values = as_doubles(values, job.rows.n_rows)
        if gradient is not None:
            job.gradient, job.gradient_scale = up.twin(gradient), gradient_scale
        with nogil:
            done = self.table.pseudolikelihood(&job, self.n_threads)
        succeed(done)

    def block_pseudolikelihood(
        self, Direction up not None, rows, const uint32_t[::1] starts not None,
        const uint32_t[::1] units not None, values, Direction gradient, float gradient_scale,
    ):
        cdef block_run job
        cdef Py_ssize_t k
        require(starts.shape[0] > 1 and starts[starts.shape[0] - 1] == units.shape[0])
        for k in range(starts.shape[0] - 1):
            require(starts[k] < starts[k + 1] <= starts[k] + c_max_block_size)
        for k in range(units.shape[0]):
            require(units[k] < up.n_inputs)
        job.up, job.rows = up.c, as_bits(rows, up.n_inputs)
        job.n_blocks, job.starts, job.units = starts.shape[0] - 1, &starts[0], &units[0]
        job.values = as_doubles(values, job.rows.n_rows)
        job.gradient, job.gradient_scale = up.twin(gradient), gradient_scale
        with nogil:
            done = self.table.block_pseudolikelihood(&job, self.n_threads)
        succeed(done)

    def enumerate(self, Direction units not None, uint64_t first_block, size_t block_size, log_sums):
        cdef enumeration job
        job.units, job.first_block, job.block_size = units.c, first_block, block_size
        job.n_blocks = len(log_sums)
        job.log_sums = as_doubles(log_sums, job.n_blocks)
        require(units.n_inputs < 64)
        n_looped = units.n_inputs - min(units.n_inputs, c_tabulated_inputs)
        require((first_block + job.n_blocks) * block_size <= (<uint64_t>1) << n_looped)
        with nogil:
            done = self.table.enumerate(&job, self.n_threads)
        succeed(done)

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
        require(n_cols > 1 and job.table.n_rows > 2 * job.n_words + c_normalizer_rows)
        job.context_size = job.table.n_rows - 2 * job.n_words - c_normalizer_rows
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
            done = self.table.train_words(&job, self.n_threads)
        succeed(done)

    def predict_words(self, contexts, outputs, size_t n_cols, probabilities, log_z):
        cdef word_prediction job
        job.contexts = as_padded_matrix(contexts, n_cols)
        job.outputs = as_padded_matrix(outputs, n_cols)
        job.probabilities = as_padded_matrix(probabilities, job.outputs.n_rows)
        require(job.probabilities.n_rows == job.contexts.n_rows)
        job.log_z = as_doubles(log_z, job.contexts.n_rows)
        with nogil:
            self.table.predict_words(&job, self.n_threads)

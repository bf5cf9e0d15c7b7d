# Sums over a batch. Tasks write partial sums, and a second operation adds those in a fixed order.

cdef enum:
    FLAT_CHUNK = 8192  # elements per task of a pass over a flat buffer
    SUM_CHANNELS = 64  # channels per task when partial sums are added up


cdef class FlatKernel(Kernel):
    """A kernel over `count` elements, a multiple of LANES, whatever the batch."""

    cdef public Py_ssize_t count

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return ceil_div(self.count, FLAT_CHUNK)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        self.run_span(task * FLAT_CHUNK, min((task + 1) * FLAT_CHUNK, self.count))

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        pass


FLAT_CHUNK_SIZE = FLAT_CHUNK


cdef class AddParts(FlatKernel):
    """Adds every `count` elements of `parts` to `total`."""

    cdef public real[::1] parts, total

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t part
        for part in range(self.parts.shape[0] // self.count):
            add_values(&self.total[first], &self.parts[part * self.count + first], end - first)


cdef inline void add_values(real* total, const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        vstore(total + i, vload(total + i) + vload(values + i))


cdef class ChannelKernel(RowKernel):
    """Reduces the parts of partial sums. Each `chunk` of a batch's `rows` per image has left `chunk_parts` of them."""

    cdef public real[::1] sums
    cdef public Py_ssize_t chunk_parts

    @cython.final
    cdef Py_ssize_t parts(self) noexcept nogil:
        return ceil_div(self.now.batch * self.rows, self.chunk) * self.chunk_parts

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return ceil_div(self.width, SUM_CHANNELS)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        self.run_channels(task * SUM_CHANNELS, min(<Py_ssize_t>SUM_CHANNELS, self.width - task * SUM_CHANNELS))

    cdef void run_channels(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        pass


cdef void add_column_sums(
    ChannelKernel kernel, Py_ssize_t which, Py_ssize_t first, Py_ssize_t count, double* totals
) noexcept nogil:
    """Adds up the plain sums (`which` = 0) or the products (1) of partial sums."""
    cdef Py_ssize_t part, c
    cdef const real* sums
    for part in range(kernel.parts()):
        sums = &kernel.sums[(2 * part + which) * kernel.width + first]
        for c in range(count):
            totals[c] += sums[c]


cdef void accumulate_column_sums(
    ChannelKernel kernel, Py_ssize_t which, Py_ssize_t first, Py_ssize_t count, const real* factor, real* gradient
) noexcept nogil:
    """Adds one kind of column sum, times `factor` if there is one, to a gradient."""
    cdef double totals[SUM_CHANNELS]
    cdef Py_ssize_t c
    memset(totals, 0, sizeof(totals))
    add_column_sums(kernel, which, first, count, totals)
    for c in range(count):
        gradient[first + c] += totals[c] * (factor[first + c] if factor else 1)


cdef class BiasGradient(ChannelKernel):
    cdef public real[::1] gradient

    cdef void run_channels(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        accumulate_column_sums(self, 0, first, count, NULL, &self.gradient[0])


cdef class Total(Kernel):
    """Adds the partial sums of a row kernel's chunks into the pass's total. With no `rows`, all of them."""

    cdef public double[::1] sums
    cdef public Py_ssize_t rows, chunk

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t i
        self.now.total = 0
        for i in range(ceil_div(self.now.batch * self.rows, self.chunk) if self.rows else self.sums.shape[0]):
            self.now.total += self.sums[i]

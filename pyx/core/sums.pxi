# Sums over a batch. Tasks write partial sums, and a second operation adds those in a fixed order.

cdef enum:
    SUM_CHANNELS = 64  # channels per task when partial sums are added up


cdef public struct Parts:
    # How partial sums are cut: each `chunk` of a batch's `rows` per image leaves `per_chunk` parts.
    Py_ssize_t rows, chunk, per_chunk
    Py_ssize_t width  # the channels of the map
    Py_ssize_t slice  # the chunks start anew after so many images


cdef public struct Reduction:
    # The base of the kernels that add up the parts of `PartialSums`. A task takes SUM_CHANNELS channels.
    const real* x
    Parts parts


cdef inline Py_ssize_t count_parts(Parts parts, const Pass* now) noexcept nogil:
    cdef Py_ssize_t slices = now.batch // parts.slice
    cdef Py_ssize_t chunks = slices * ceil_div(parts.slice * parts.rows, parts.chunk) if slices else 0
    return (chunks + ceil_div(now.batch % parts.slice * parts.rows, parts.chunk)) * parts.per_chunk


cdef struct Channels:
    Py_ssize_t first, count


cdef inline Py_ssize_t count_channel_tasks(const Reduction* k) noexcept nogil:
    return ceil_div(k.parts.width, SUM_CHANNELS)


cdef inline Channels find_channels(const Reduction* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t first = task.number * SUM_CHANNELS
    return Channels(first, min(<Py_ssize_t>SUM_CHANNELS, k.parts.width - first))


cdef void add_column_sums(
    const Reduction* k, const Pass* now, Py_ssize_t which, Channels channels, double* totals
) noexcept nogil:
    """Adds up the plain sums (`which` = 0) or the products (1)."""
    cdef Py_ssize_t part, c
    cdef const real* sums
    for part in range(count_parts(k.parts, now)):
        sums = k.x + (2 * part + which) * k.parts.width + channels.first
        for c in range(channels.count):
            totals[c] += sums[c]


cdef void accumulate_column_sums(
    const Reduction* k, const Pass* now, Py_ssize_t which, Channels channels, const real* factor, real* gradient
) noexcept nogil:
    """Adds one kind of column sum, times `factor` if there is one, to a gradient."""
    cdef double totals[SUM_CHANNELS]
    cdef Py_ssize_t c, first = channels.first
    memset(totals, 0, sizeof(totals))
    add_column_sums(k, now, which, channels, totals)
    for c in range(channels.count):
        gradient[first + c] += totals[c] * (factor[first + c] if factor else 1)


cdef public struct AffineGradient:
    # The gradients of a bias and of a factor per channel, from the sums of dy and of dy * x.
    Reduction base
    real* of_bias  # optional
    real* of_weight  # optional


cdef public Py_ssize_t AffineGradient_tasks(const AffineGradient* k, const Pass* now) noexcept nogil:
    return count_channel_tasks(&k.base)


cdef public void AffineGradient_run(const AffineGradient* k, const Task* task) noexcept nogil:
    if k.of_bias:
        accumulate_column_sums(&k.base, task.now, 0, find_channels(&k.base, task), NULL, k.of_bias)
    if k.of_weight:
        accumulate_column_sums(&k.base, task.now, 1, find_channels(&k.base, task), NULL, k.of_weight)


cdef inline void add_values(real* total, const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        vstore(total + i, vload(total + i) + vload(values + i))


cdef public struct AddParts:
    # Adds each of `part_count` stretches of `count` elements to `total`.
    const real* values
    real* total
    Py_ssize_t count, part_count


cdef public Py_ssize_t AddParts_tasks(const AddParts* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count)


cdef public void AddParts_run(const AddParts* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_flat_chunk(k.count, task)
    cdef Py_ssize_t part
    for part in range(k.part_count):
        add_values(k.total + chunk.first, k.values + part * k.count + chunk.first, chunk.end - chunk.first)


cdef double sum_in_order(const double* sums, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += sums[i]
    return total


cdef public struct Total:
    # Makes the pass's total from a sum for each chunk of rows.
    const double* sums
    Rows rows


cdef public Py_ssize_t Total_tasks(const Total* k, const Pass* now) noexcept nogil:
    return 1


cdef public void Total_run(const Total* k, const Task* task) noexcept nogil:
    task.now.total = sum_in_order(k.sums, count_chunks(k.rows, task.now))


cdef public struct FlatTotal:
    # The same for the chunks of a flat buffer of `count` elements.
    const double* sums
    Py_ssize_t count


cdef public Py_ssize_t FlatTotal_tasks(const FlatTotal* k, const Pass* now) noexcept nogil:
    return 1


cdef public void FlatTotal_run(const FlatTotal* k, const Task* task) noexcept nogil:
    task.now.total = sum_in_order(k.sums, count_flat_chunks(k.count))

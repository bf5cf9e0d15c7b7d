# Softmax over the channels of each pixel.
#
# A map may have few channels, and reducing across a vector's lanes is slow. So these kernels
# transpose LANES pixels at a time into scratch, which then holds one vector per channel.

cdef inline void load_columns(const stored* x, Py_ssize_t pixels, Py_ssize_t width, real* columns) noexcept nogil:
    """Lanes past the last pixel are zero."""
    if pixels < LANES:
        clear(columns, width * LANES)
    transpose(read_only(x, width), floats(columns, LANES), pixels, width)


cdef inline void store_columns(real* columns, Py_ssize_t pixels, Py_ssize_t width, stored* y) noexcept nogil:
    transpose(floats(columns, LANES), Matrix(y, width), width, pixels)


cdef inline vec largest(const real* columns, Py_ssize_t width) noexcept nogil:
    cdef vec best = vsplat(-INFINITY)
    cdef Py_ssize_t c
    for c in range(width):
        best = vmax(best, vload(columns + c * LANES))
    return best


cdef inline vec exponentiate(real* columns, Py_ssize_t width, vec peak) noexcept nogil:
    """Replaces each x by exp(x - peak), and returns their sum.

    Beside the peak's 1, thousands of small terms would be lost one by one. So a wide row is added in runs.
    """
    cdef vec power, run, total = vzero()
    cdef Py_ssize_t c, first, length = width if width <= 1024 else 64
    for first from 0 <= first < width by length:
        run = vzero()
        for c in range(first, min(first + length, width)):
            power = vexp(vload(columns + c * LANES) - peak)
            vstore(columns + c * LANES, power)
            run += power
        total += run
    return total


cdef public struct Softmax:
    const stored* x
    stored* y
    Rows rows


cdef public Py_ssize_t Softmax_tasks(const Softmax* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Softmax_run(const Softmax* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t row, c, pixels, width = k.rows.width
    cdef real* columns = <real*>task.scratch
    cdef vec total
    for row from chunk.first <= row < chunk.end by LANES:
        pixels = min(<Py_ssize_t>LANES, chunk.end - row)
        load_columns(k.x + row * width, pixels, width, columns)
        total = exponentiate(columns, width, largest(columns, width))
        for c in range(width):
            vstore(columns + c * LANES, vload(columns + c * LANES) / total)
        store_columns(columns, pixels, width, k.y + row * width)


cdef public struct LogSoftmax:
    const stored* x
    stored* y
    Rows rows


cdef public Py_ssize_t LogSoftmax_tasks(const LogSoftmax* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void LogSoftmax_run(const LogSoftmax* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t row, c, pixels, width = k.rows.width
    cdef real* columns = <real*>task.scratch
    cdef vec peak, below, others, ties, log_total
    for row from chunk.first <= row < chunk.end by LANES:
        pixels = min(<Py_ssize_t>LANES, chunk.end - row)
        load_columns(k.x + row * width, pixels, width, columns)
        peak, others, ties = largest(columns, width), vzero(), vsplat(-1)
        for c in range(width):  # the peak's own 1 is kept out of the sum, where it would swamp the rest
            below = vload(columns + c * LANES) - peak
            others += vselect(vequal(below, vzero()), vzero(), vexp(below))
            ties += vselect(vequal(below, vzero()), vsplat(1), vzero())
        log_total = log_one_plus(others + ties)
        for c in range(width):
            vstore(columns + c * LANES, vload(columns + c * LANES) - peak - log_total)
        store_columns(columns, pixels, width, k.y + row * width)


cdef public struct SoftmaxGradient:
    # From the `output` of a softmax, or with `logarithm`, of a log-softmax.
    const stored* output
    const stored* dy
    stored* y
    Rows rows
    bint logarithm


cdef public Py_ssize_t SoftmaxGradient_tasks(const SoftmaxGradient* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void SoftmaxGradient_run(const SoftmaxGradient* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t row, c, width = k.rows.width
    cdef vec total, output, dy
    cdef real common
    for row in range(chunk.first, chunk.end):
        total = vzero()
        for c from 0 <= c < width by LANES:
            dy = mload(k.dy + row * width + c, width - c)
            if not k.logarithm:
                dy *= mload(k.output + row * width + c, width - c)
            total += dy
        common = vsum(total)
        for c from 0 <= c < width by LANES:
            output = mload(k.output + row * width + c, width - c)
            dy = mload(k.dy + row * width + c, width - c)
            if k.logarithm:
                mstore(k.y + row * width + c, dy - vexp(output) * common, width - c)
            else:
                mstore(k.y + row * width + c, output * (dy - common), width - c)

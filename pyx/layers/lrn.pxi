# Local response normalisation across channels: y = x * base^-beta, base = k + alpha * mean(x^2 nearby).

cdef public struct LRN:
    # y, or with `dy` given, the gradient. Scratch holds three rows of width + size + LANES values.
    const stored* x
    const stored* dy  # optional
    stored* y
    Rows rows
    Py_ssize_t size
    real alpha, beta, k


cdef public Py_ssize_t LRN_tasks(const LRN* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void LRN_run(const LRN* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t row, c, lanes, width = k.rows.width, length = width + k.size + LANES
    cdef real* squares = <real*>task.scratch  # between zeros, so that every window is whole
    cdef real* shares = squares + length  # likewise; backward, a window is the mirror image
    cdef real* direct = shares + length
    cdef real weight = k.alpha / k.size, pull = 2 * weight * k.beta
    cdef vec x, base, factor
    clear(squares, 2 * length)
    for row in range(chunk.first, chunk.end):
        for c from 0 <= c < width by LANES:
            x = mload(k.x + row * width + c, width - c)
            vstore(squares + k.size // 2 + c, x * x)
        for c from 0 <= c < width by LANES:
            lanes = width - c
            x = mload(k.x + row * width + c, lanes)
            base = window_sum(squares + c, k.size) * weight + k.k
            factor = vexp(-vlog(base) * k.beta)
            if not k.dy:
                mstore(k.y + row * width + c, x * factor, lanes)
            else:
                factor *= mload(k.dy + row * width + c, lanes)
                vstore(direct + c, factor)
                vstore_part(shares + (k.size - 1) // 2 + c, factor * x / base, lanes)
        if k.dy:
            for c from 0 <= c < width by LANES:
                x = mload(k.x + row * width + c, width - c)
                factor = vload(direct + c) - x * window_sum(shares + c, k.size) * pull
                mstore(k.y + row * width + c, factor, width - c)


cdef inline vec window_sum(const real* values, Py_ssize_t size) noexcept nogil:
    cdef vec total = vzero()
    cdef Py_ssize_t i
    for i in range(size):
        total += vload(values + i)
    return total

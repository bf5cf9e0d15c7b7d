# Sums and extremes along one axis. A long axis takes several operations, each of which shortens it by a segment.

cdef public struct Reduce:
    # x is [outer][count][width], and y [outer][segment of the count][width].
    const stored* x
    const stored* partner  # optional: multiplies x, and is shaped like it
    stored* y
    Rows rows
    Operation operation  # ADD, MINIMUM or MAXIMUM
    Py_ssize_t count, segment
    real factor  # of the result


cdef public Py_ssize_t Reduce_tasks(const Reduce* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Reduce_run(const Reduce* k, const Task* task) noexcept nogil:
    if k.operation == ADD:
        reduce_chunk(k[0], find_chunk(k.rows, task), ADD, vzero())
    elif k.operation == MINIMUM:
        reduce_chunk(k[0], find_chunk(k.rows, task), MINIMUM, vsplat(INFINITY))
    else:
        reduce_chunk(k[0], find_chunk(k.rows, task), MAXIMUM, vsplat(-INFINITY))


cdef inline vec load_term(const Reduce* k, Py_ssize_t at, Py_ssize_t lanes) noexcept nogil:
    cdef vec value = mload(k.x + at, lanes)
    return value * mload(k.partner + at, lanes) if k.partner else value


cdef inline void reduce_chunk(Reduce k, Chunk chunk, Operation operation, vec neutral) noexcept nogil:
    cdef Py_ssize_t row, c, i, first, count, width = k.rows.width, segments = ceil_div(k.count, k.segment)
    cdef vec total, term
    for row in range(chunk.first, chunk.end):
        count = min(k.segment, k.count - row % segments * k.segment)
        first = (row // segments * k.count + row % segments * k.segment) * width
        for c from 0 <= c < width by LANES:
            total = neutral
            if width > 1:
                for i in range(count):
                    total = operate(operation, total, load_term(&k, first + i * width + c, width - c))
            else:  # the vectors lie along the axis itself
                for i from 0 <= i < count by LANES:
                    term = vselect(vfirst(count - i), load_term(&k, first + i, count - i), neutral)
                    total = operate(operation, total, term)
                total = across_lanes(operation, total)
            mstore(k.y + row * width + c, total * k.factor, width - c)


cdef inline vec across_lanes(Operation operation, vec values) noexcept nogil:
    cdef Py_ssize_t lanes = LANES
    while lanes > 1:
        values = operate(operation, vzip_low(values, values), vzip_high(values, values))
        lanes //= 2
    return values

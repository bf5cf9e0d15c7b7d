# Arithmetic on maps, element by element.

cdef inline void list_strip(Py_ssize_t* pixels, Py_ssize_t row, Py_ssize_t end, Py_ssize_t width) noexcept nogil:
    """The offsets of STRIP rows. Past the end, the last row repeats."""
    cdef Py_ssize_t i
    for i in range(STRIP):
        pixels[i] = min(row + i, end - 1) * width


cdef public struct Pointwise:
    # An epilogue on its own: biases, normalisation, sums, ReLU and its gradient, or a plain copy.
    const real* x
    real* y
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional


cdef public Py_ssize_t Pointwise_tasks(const Pointwise* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Pointwise_run(const Pointwise* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Pointwise own = k[0]  # on the stack, no store can be taken to change it
    cdef vec values[STRIP]
    cdef Py_ssize_t pixels[STRIP]
    cdef Py_ssize_t row, c, i, width = k.rows.width
    for row from chunk.first <= row < chunk.end by STRIP:
        list_strip(pixels, row, chunk.end, width)
        for c from 0 <= c < width by LANES:
            for i in range(STRIP):
                values[i] = vload_part(own.x + pixels[i] + c, width - c)
            finish(&own.epilogue, values, own.y, Block(STRIP, 1, &pixels[0], c, width - c))
    sum_chunk(&k.partial_sums, k.y, k.rows, task)


cdef public struct Multiply:
    # y = x * factor.
    const real* x
    const real* factor
    real* y
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional
    bint per_image  # the factor has one pixel per image; otherwise it is shaped like x


cdef public Py_ssize_t Multiply_tasks(const Multiply* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Multiply_run(const Multiply* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t row, c, width = k.rows.width
    cdef const real* x
    cdef const real* factor
    cdef vec product
    for row in range(chunk.first, chunk.end):
        x = k.x + row * width
        factor = k.factor + (row // k.rows.per_image if k.per_image else row) * width
        for c from 0 <= c < width by LANES:
            product = vload_part(x + c, width - c) * vload_part(factor + c, width - c)
            finish_one(&k.epilogue, product, k.y, row * width, c, width)
    sum_chunk(&k.partial_sums, k.y, k.rows, task)

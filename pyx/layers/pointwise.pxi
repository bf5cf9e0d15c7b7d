# An epilogue as a kernel of its own.

cdef inline void list_strip(Py_ssize_t* pixels, Py_ssize_t row, Py_ssize_t end, Py_ssize_t width) noexcept nogil:
    """The offsets of STRIP rows. Past the end, the last row repeats."""
    cdef Py_ssize_t i
    for i in range(STRIP):
        pixels[i] = min(row + i, end - 1) * width


cdef public struct Pointwise:
    # An epilogue on its own: biases, normalisation, sums, ReLU and its gradient, or a plain copy.
    const stored* x
    stored* y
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
                values[i] = stream_load(own.x + pixels[i] + c, width - c, STRIP * width + READ_AHEAD)
            finish_strip(&own.epilogue, values, own.y, pixels, c, width)
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.rows, task)

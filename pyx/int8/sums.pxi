# From a product's sums to its results.

cdef struct Columns:
    # `width` channels from `channel` on. A result is its sum * (input_scale * weight_scale) + bias.
    Py_ssize_t channel, width
    real input_scale
    const real* weight_scale  # per channel, like the next
    const real* bias  # or NULL
    const Int8Epilogue* epilogue


cdef void finish_sums(
    const Columns* columns, const words* sums, const Py_ssize_t* targets, Py_ssize_t rows
) noexcept nogil:
    """Each row goes through the epilogue to the pixel at its target."""
    cdef Py_ssize_t vecs = ceil_div(columns.width, LANES)
    if vecs == TILE_VECS:
        finish_by_stages(columns, sums, targets, rows, TILE_VECS)
    elif vecs == 1:
        finish_by_stages(columns, sums, targets, rows, 1)
    elif vecs == 2 and TILE_VECS > 2:
        finish_by_stages(columns, sums, targets, rows, 2)
    elif TILE_VECS > 3:
        finish_by_stages(columns, sums, targets, rows, 3)


cdef inline void finish_by_stages(
    const Columns* columns, const words* sums, const Py_ssize_t* targets, Py_ssize_t rows, Py_ssize_t vecs
) noexcept nogil:
    """The same call three times, for a compiler that then knows which stages the usual epilogues lack."""
    cdef Int8Epilogue e = columns.epilogue[0]
    cdef Py_ssize_t per_pack = 4 // vecs, done = rows - rows % per_pack
    if e.scale or e.shift or e.residual.values or not e.codes:
        done = 0
    elif e.residual.codes:
        finish_rows(columns, &e, sums, targets, done, per_pack, vecs)
    else:
        finish_rows(columns, &e, sums, targets, done, per_pack, vecs)
    if done < rows:
        finish_rows(columns, &e, sums + done * vecs, targets + done, rows - done, 1, vecs)


cdef inline void finish_rows(
    const Columns* columns,
    const Int8Epilogue* e,
    const words* sums,
    const Py_ssize_t* targets,
    Py_ssize_t rows,
    Py_ssize_t at_once,
    Py_ssize_t vecs,
) noexcept nogil:
    cdef vec factors[TILE_VECS]
    cdef vec biases[TILE_VECS]
    cdef vec values[4]
    cdef Py_ssize_t pixels[4]
    cdef Block block = Block(at_once, vecs, &pixels[0], columns.channel, columns.width - (vecs - 1) * LANES)
    cdef Py_ssize_t row, i, j
    for j in range(vecs):
        factors[j] = load_channels(columns.weight_scale, block, j) * columns.input_scale
        biases[j] = load_channels(columns.bias, block, j) if columns.bias else vzero()
    for row from 0 <= row < rows by at_once:
        for i in range(at_once):
            pixels[i] = targets[row + i]
            for j in range(vecs):
                values[i * vecs + j] = wreal(sums[(row + i) * vecs + j]) * factors[j] + biases[j]
        finish(e, values, block)

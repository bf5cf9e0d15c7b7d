# The register tile for int8. It has the shape of the float tile, with a word of cells in the place of each value.

cdef enum:
    PANEL = TILE_VECS * LANES  # the widest product
    TILE_ROWS = 8  # the tallest tile: each row takes a general register
    WEIGHT_VECTOR = WORD_CELLS * LANES  # bytes of the weights for one word of depth and one vector of targets


cdef public struct Run:
    # Words that follow each other both in a patch and in a filter. A depthwise run has one.
    Py_ssize_t source  # bytes into the patch
    Py_ssize_t word  # of the filter


cdef struct Product:
    # c[i, j] = the sum over all runs of a[i, k] * b[k, j], for i < rows and j < width <= PANEL.
    const uint8_t* a  # row i's patch starts at a + row_offsets[i]
    const Py_ssize_t* row_offsets
    const Run* runs
    Py_ssize_t run_count, run_words
    const int8_t* b  # words by whole_vectors(width)
    const int32_t* start  # of each column's sum
    real input_scale
    const real* weight_scale  # per channel, like the next
    const real* bias  # or NULL
    const Int8Epilogue* epilogue  # c[i, j] goes through it to target_offsets[i] + channel + j
    const Py_ssize_t* target_offsets
    Py_ssize_t channel
    Py_ssize_t rows, width
    Lookahead* ahead


cdef inline void add_products(
    words* sums, const uint8_t** a_rows, Py_ssize_t offset, const int8_t* b, Py_ssize_t rows, Py_ssize_t vecs, bint depthwise
) noexcept nogil:
    """One word of the depth. If it is `depthwise`, each column has its own word of a."""
    cdef words b_row[TILE_VECS]
    cdef words cells
    cdef Py_ssize_t i, j
    for j in range(vecs):
        b_row[j] = wload_weights(b + j * WEIGHT_VECTOR)
    for i in range(rows):
        for j in range(vecs):
            if depthwise:
                cells = wload_factor(a_rows[i] + offset + j * VECTOR_BYTES)
            elif j == 0:
                cells = wbroadcast(a_rows[i] + offset)
            sums[i * vecs + j] = wdot(sums[i * vecs + j], cells, b_row[j])


cdef inline void tile(
    const Product* p, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs, bint depthwise
) noexcept nogil:
    """`rows` rows of the product from `first` on. The last three arguments are constants."""
    cdef words sums[TILE_SUMS]
    cdef const uint8_t* a_rows[TILE_ROWS]
    cdef Py_ssize_t i, j, offset, end, step = vecs * WEIGHT_VECTOR
    cdef const Run* run = p.runs
    cdef const int8_t* b
    cdef bint looks_ahead = 2 * vecs > TILE_VECS and not depthwise
    cdef Stream stream = take_stream(p.ahead, p.run_count * (p.run_words // 2), 2 * rows * vecs) if looks_ahead else Stream(NULL, 0)

    for i in range(rows):  # past the end, repeat the last row
        a_rows[i] = <const uint8_t*>stepped(<real*>(p.a + p.row_offsets[min(first + i, p.rows - 1)]), 0)
        for j in range(vecs):
            sums[i * vecs + j] = wload(p.start + j * LANES)

    while run < p.runs + p.run_count:
        offset, b = run.source, p.b + run.word * step
        end = offset + 4 * p.run_words
        while not depthwise and offset + 8 <= end:
            if looks_ahead:
                advance(&stream)
            add_products(sums, a_rows, offset, b, rows, vecs, False)
            add_products(sums, a_rows, offset + 4, b + step, rows, vecs, False)
            offset, b = offset + 8, b + 2 * step
        if depthwise or offset < end:
            add_products(sums, a_rows, offset, b, rows, vecs, depthwise)
        run += 1
    # So that nothing which the epilogue needs is worked out early, and holds a register.
    finish_sums(<const Product*>stepped(<real*>p, 0), sums, first, rows, vecs)


cdef inline void finish_sums(
    const Product* p, const words* sums, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs
) noexcept nogil:
    cdef vec values[TILE_SUMS]
    cdef vec operand
    cdef Py_ssize_t targets[TILE_ROWS]
    cdef Block block = Block(rows, vecs, &targets[0], p.channel, p.width - (vecs - 1) * LANES)
    cdef Py_ssize_t i, j
    for i in range(rows):
        targets[i] = p.target_offsets[min(first + i, p.rows - 1)]
    for j in range(vecs):
        operand = load_channels(p.weight_scale, block, j) * p.input_scale
        for i in range(rows):
            values[i * vecs + j] = wreal(sums[i * vecs + j]) * operand
    if p.bias:
        for j in range(vecs):
            operand = load_channels(p.bias, block, j)
            for i in range(rows):
                values[i * vecs + j] += operand
    finish(p.epilogue, values, block)


cdef inline void tile_column(const Product* p, Py_ssize_t vecs, bint depthwise) noexcept nogil:
    """Covers the product with tiles as tall as the registers allow, and a shorter one at the end."""
    cdef Py_ssize_t first = 0, tall = min(TILE_ROWS, TILE_SUMS // vecs)
    while first < p.rows:
        if p.rows - first > tall // 2:
            tile(p, first, tall, vecs, depthwise)
        elif p.rows - first > 1:
            tile(p, first, tall // 2, vecs, depthwise)
        else:
            tile(p, first, 1, vecs, depthwise)
        first += tall


cdef inline void tile_by_width(const Product* p, bint depthwise) noexcept nogil:
    if p.width > (TILE_VECS - 1) * LANES:
        tile_column(p, TILE_VECS, depthwise)
    elif p.width > 2 * LANES and TILE_VECS > 3:
        tile_column(p, min(3, TILE_VECS), depthwise)
    elif p.width > LANES and TILE_VECS > 2:
        tile_column(p, 2, depthwise)
    else:
        tile_column(p, 1, depthwise)


cdef void multiply(const Product* p) noexcept nogil:
    tile_by_width(p, False)


cdef void multiply_depthwise(const Product* p) noexcept nogil:
    tile_by_width(p, True)

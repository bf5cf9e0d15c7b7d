# The register tile for int8. It has the shape of the float tile, with a word of cells in the place of each value.

cdef enum:
    PANEL = TILE_VECS * LANES  # the widest product
    TILE_ROWS = 8  # the tallest tile: each row takes a general register
    WEIGHT_VECTOR = WORD_CELLS * LANES  # bytes of the weights for one word of depth and one vector of targets


cdef public struct Run:
    # Words that follow each other both in a patch and in a filter. A depthwise run has one.
    Py_ssize_t source  # bytes into the patch
    Py_ssize_t word  # of the filter


cdef enum Form:
    DENSE
    DEPTHWISE  # each column has its own word of a
    TRANSFORMED  # b has cells in the place of weights, and the sums start at zero and are stored as they are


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
    words* sums  # where a transformed product's row i goes, at i * sums_pitch
    Py_ssize_t sums_pitch


cdef inline void add_products(
    words* sums, const uint8_t** a_rows, Py_ssize_t offset, const int8_t* b, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    """One word of the depth."""
    cdef words b_row[TILE_VECS]
    cdef words cells
    cdef Py_ssize_t i, j
    for j in range(vecs):
        b_row[j] = wload(b + j * VECTOR_BYTES) if form == TRANSFORMED else wload_weights(b + j * WEIGHT_VECTOR)
    for i in range(rows):
        for j in range(vecs):
            if form == DEPTHWISE:
                cells = wload_factor(a_rows[i] + offset + j * VECTOR_BYTES)
            elif j == 0:
                cells = wbroadcast(a_rows[i] + offset)
            sums[i * vecs + j] = wdot(sums[i * vecs + j], cells, b_row[j])


cdef inline void tile(const Product* p, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs, Form form) noexcept nogil:
    """`rows` rows of the product from `first` on. The last three arguments are constants."""
    cdef words sums[TILE_SUMS]
    cdef const uint8_t* a_rows[TILE_ROWS]
    cdef Py_ssize_t i, j, offset, end, step = vecs * (VECTOR_BYTES if form == TRANSFORMED else WEIGHT_VECTOR)
    cdef const Run* run = p.runs
    cdef const int8_t* b
    cdef bint looks_ahead = 2 * vecs > TILE_VECS and form != DEPTHWISE
    cdef Stream stream
    if looks_ahead:
        stream = take_stream(p.ahead, p.run_count * (p.run_words // 2), 2 * rows * vecs)

    for i in range(rows):  # past the end, repeat the last row
        a_rows[i] = <const uint8_t*>stepped(<real*>(p.a + p.row_offsets[min(first + i, p.rows - 1)]), 0)
        for j in range(vecs):
            sums[i * vecs + j] = wsplat(0) if form == TRANSFORMED else wload(p.start + j * LANES)

    while run < p.runs + p.run_count:
        offset, b = run.source, p.b + run.word * step
        end = offset + 4 * p.run_words
        while form != DEPTHWISE and offset + 8 <= end:
            if looks_ahead:
                advance(&stream)
            add_products(sums, a_rows, offset, b, rows, vecs, form)
            add_products(sums, a_rows, offset + 4, b + step, rows, vecs, form)
            offset, b = offset + 8, b + 2 * step
        if form == DEPTHWISE or offset < end:
            add_products(sums, a_rows, offset, b, rows, vecs, form)
        run += 1
    p = <const Product*>stepped(<real*>p, 0)  # so that nothing which follows is worked out early, and holds a register
    if form == TRANSFORMED:
        store_sums(p, sums, first, rows, vecs)
    else:
        finish_sums(p, sums, first, rows, vecs)


cdef inline void store_sums(
    const Product* p, const words* sums, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs
) noexcept nogil:
    cdef Py_ssize_t i, j, last = p.rows - 1, pitch = p.sums_pitch
    cdef words* stored = p.sums
    for i in range(rows):
        for j in range(vecs):
            stored[min(first + i, last) * pitch + j] = sums[i * vecs + j]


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


cdef inline void tile_column(const Product* p, Py_ssize_t vecs, Form form) noexcept nogil:
    """Covers the product with tiles as tall as the registers allow, and a shorter one at the end."""
    cdef Py_ssize_t first = 0, tall = min(TILE_ROWS, TILE_SUMS // vecs)
    while first < p.rows:
        if p.rows - first > tall // 2:
            tile(p, first, tall, vecs, form)
        elif p.rows - first > 1:
            tile(p, first, tall // 2, vecs, form)
        else:
            tile(p, first, 1, vecs, form)
        first += tall


cdef inline void tile_by_width(const Product* p, Form form) noexcept nogil:
    if p.width > (TILE_VECS - 1) * LANES:
        tile_column(p, TILE_VECS, form)
    elif p.width > 2 * LANES and TILE_VECS > 3:
        tile_column(p, min(3, TILE_VECS), form)
    elif p.width > LANES and TILE_VECS > 2:
        tile_column(p, 2, form)
    else:
        tile_column(p, 1, form)


cdef void multiply(const Product* p) noexcept nogil:
    tile_by_width(p, DENSE)


cdef void multiply_depthwise(const Product* p) noexcept nogil:
    tile_by_width(p, DEPTHWISE)


cdef void multiply_transformed(const Product* p) noexcept nogil:
    tile_by_width(p, TRANSFORMED)

# The register tile, which does the arithmetic of direct convolutions and Linear.

cdef enum:
    PANEL = TILE_VECS * LANES  # the widest product
    TILE_ROWS = 8  # the tallest tile: each row takes a general register


cdef enum Form:
    DENSE
    DEPTHWISE  # column j has its own a[i, k], j elements further on
    PAIRS  # a and b have a pair in the place of each value


cdef struct Product:
    # c[i, j] = sum over k of a[i, k] * b[k, j], for i < rows, j < width <= PANEL and k < depth.
    #
    # a[i, k] is a[row_offsets[i] + depth_offsets[k]]. With pixels in one table and the cells of a
    # patch in the other, that is the im2col matrix of an image, or its transpose, read in place.
    const real* a
    const Py_ssize_t* row_offsets
    const Py_ssize_t* depth_offsets
    const real* b  # depth by whole_vectors(width)
    Py_ssize_t b_pitch
    const Epilogue* epilogue  # c[i, j] goes through it to y[target_offsets[i] + channel + j]
    stored* y
    const Py_ssize_t* target_offsets
    Py_ssize_t channel
    Py_ssize_t rows, depth, width
    const real* resumed  # or NULL: the sums start from resumed[resumed_offsets[i] + channel + j]
    const Py_ssize_t* resumed_offsets
    Form form
    Lookahead* ahead


cdef inline void expect_rows(const stored* values, const Py_ssize_t* pixels, Block block) noexcept nogil:
    cdef Py_ssize_t i, j
    if values:
        for i in range(block.rows):
            for j from 0 <= j < block.vecs * LANES by CACHE_LINE // sizeof(stored):
                prefetch_near(bytes_at(values + block.channel + pixels[i] + j))


cdef inline void add_products(
    vec* sums, const real** a_rows, Py_ssize_t offset, const real* b, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    """One step of the depth."""
    cdef vec b_row[TILE_VECS]
    cdef Py_ssize_t i, j
    for j in range(vecs):
        b_row[j] = vload(b + j * LANES)
    for i in range(rows):
        for j in range(vecs):
            if form == DEPTHWISE:
                sums[i * vecs + j] += vload(a_rows[i] + offset + j * LANES) * b_row[j]
            elif form == PAIRS:
                sums[i * vecs + j] = vdot(sums[i * vecs + j], a_rows[i] + offset, b_row[j])
            else:
                sums[i * vecs + j] = vmultiply_add(sums[i * vecs + j], vsplat(a_rows[i][offset]), b_row[j])


cdef inline Py_ssize_t steps_per_turn(Py_ssize_t sums) noexcept nogil:
    """With 16 registers, even the largest tile has few instruction slots to spare for its loop."""
    return 4 if sums == TILE_SUMS and TILE_SUMS < 16 else 1


cdef inline void tile(
    const Product* p, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    """`rows` rows of the product from `first` on. The last three arguments are constants."""
    cdef vec sums[TILE_SUMS]
    cdef const real* a_rows[TILE_ROWS]
    cdef Block block = Block(rows, vecs, NULL, p.channel, LANES)
    cdef bint tall = rows == tallest(vecs)
    cdef Py_ssize_t i, j, steps = 1 if form == DEPTHWISE else steps_per_turn(rows * vecs)
    cdef bint looks_ahead = 2 * vecs > TILE_VECS  # a narrow tile has no instruction slots to spare
    cdef Stream stream = take_stream(p.ahead, p.depth // steps, steps * rows * vecs, looks_ahead)
    cdef const Py_ssize_t* offset = p.depth_offsets
    cdef const real* b = p.b

    if tall and first + 2 * rows <= p.rows:  # a shallow product would wait for what its epilogue touches
        expect_rows(p.y, p.target_offsets + first + rows, block)
        expect_rows(p.epilogue.residual, p.target_offsets + first + rows, block)
        expect_rows(p.epilogue.clamp_mask.map, p.target_offsets + first + rows, block)
    for i in range(rows):
        a_rows[i] = stepped(<real*>p.a, p.row_offsets[first + i])
        for j in range(vecs):
            sums[i * vecs + j] = vzero()

    while offset + steps <= p.depth_offsets + p.depth:
        if looks_ahead:
            advance(&stream)
        for i in range(steps):
            add_products(sums, a_rows, offset[i], b, rows, vecs, form)
            b += p.b_pitch
        offset += steps
    while steps > 1 and offset < p.depth_offsets + p.depth:
        add_products(sums, a_rows, offset[0], b, rows, vecs, form)
        offset, b = offset + 1, b + p.b_pitch

    p = <const Product*>stepped(<real*>p, 0)  # so that nothing below is worked out early, and holds a register
    block = Block(rows, vecs, p.target_offsets + first, p.channel, p.width - (vecs - 1) * LANES)
    if p.resumed:
        for i in range(rows):
            for j in range(vecs):
                sums[i * vecs + j] += load_channels(p.resumed + p.resumed_offsets[first + i], block, j)
    finish(p.epilogue, sums, p.y, block)


cdef inline Py_ssize_t tallest(Py_ssize_t vecs) noexcept nogil:
    return min(TILE_ROWS, TILE_SUMS // vecs)


cdef struct Tail:
    Product product
    Py_ssize_t offsets[3][TILE_ROWS]


cdef const Product* tail_of(const Product* p, Py_ssize_t first, Tail* tail) noexcept nogil:
    """The rows from `first` on, with the last one repeated to fill a tile."""
    cdef Py_ssize_t i, row
    for i in range(TILE_ROWS):
        row = min(first + i, p.rows - 1)
        tail.offsets[0][i], tail.offsets[1][i] = p.row_offsets[row], p.target_offsets[row]
        if p.resumed:
            tail.offsets[2][i] = p.resumed_offsets[row]
    tail.product = p[0]
    tail.product.rows -= first
    tail.product.row_offsets, tail.product.target_offsets = tail.offsets[0], tail.offsets[1]
    tail.product.resumed_offsets = tail.offsets[2]
    return &tail.product


cdef inline void tile_column(const Product* p, Py_ssize_t vecs, Form form) noexcept nogil:
    """Covers the product with tiles as tall as the registers allow, and a shorter one at the end."""
    cdef Py_ssize_t first = 0, tall = tallest(vecs)
    cdef Tail tail
    while first < p.rows:  # GCC keeps the sums in registers only for a tile that is inside a loop
        if p.rows - first < tall:
            p, first = tail_of(p, first, &tail), 0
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
    if p.form == DEPTHWISE:
        tile_by_width(p, DEPTHWISE)
    elif p.form == PAIRS and HAS_PAIRS:
        tile_by_width(p, PAIRS)
    else:
        tile_by_width(p, DENSE)

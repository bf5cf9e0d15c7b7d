# The register tile for blocks in scratch. Their pitch is a constant, so that one pointer serves all rows,
# and a narrow tile can be as tall as the registers allow.

cdef enum:
    DENSE_PITCH = 64
    DENSE_ROUNDING = 8  # a product may compute rows up to the next multiple of this, from whatever is there


cdef struct Dense:
    # c = a b, where a has DENSE_PITCH columns and b and c have `vecs` vectors per row.
    real* a
    real* b
    real* c
    Py_ssize_t rows, depth, vecs
    bint transposed  # a is stored as depth by rows
    bint pairs  # a and b have a pair in the place of each value
    bint resumes  # adds to c
    Lookahead* ahead


cdef inline void dense_step(
    vec* sums, const real* a, Py_ssize_t row_step, const real* b, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    cdef const real* a_rows[TILE_SUMS]
    cdef Py_ssize_t i
    for i in range(rows):
        a_rows[i] = a + i * row_step
    add_products(sums, a_rows, 0, b, rows, vecs, form)


cdef inline void dense_tile(
    const Dense* p, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t vecs, Py_ssize_t row_step, Py_ssize_t depth_step,
    Form form,
) noexcept nogil:
    cdef vec sums[TILE_SUMS]
    cdef real* a = p.a + first * row_step
    cdef real* b = p.b
    cdef real* c = p.c + first * vecs * LANES
    cdef Py_ssize_t i, steps = steps_per_turn(rows * vecs), width = vecs * LANES
    cdef real* end = b + p.depth // steps * steps * width
    cdef Stream stream = take_stream(p.ahead, p.depth // steps, steps * rows * vecs, True)
    for i in range(rows * vecs):
        sums[i] = vzero()
        prefetch_near(c + i * LANES)
    while b < end:
        advance(&stream)
        for i in range(steps):
            dense_step(sums, a + i * depth_step, row_step, b + i * width, rows, vecs, form)
        a, b = stepped(a, steps * depth_step), b + steps * width
    while steps > 1 and b < p.b + p.depth * width:
        dense_step(sums, a, row_step, b, rows, vecs, form)
        a, b = stepped(a, depth_step), b + width
    if p.resumes:
        for i in range(rows * vecs):
            sums[i] += vload(c + i * LANES)
    for i in range(rows * vecs):
        vstore(c + i * LANES, sums[i])


cdef inline void dense_column(
    const Dense* p, Py_ssize_t vecs, Py_ssize_t row_step, Py_ssize_t depth_step, Form form
) noexcept nogil:
    cdef Py_ssize_t first = 0, tall = TILE_SUMS // vecs, third = tall // 3
    while first < p.rows:
        if p.rows - first > 2 * third:
            dense_tile(p, first, tall, vecs, row_step, depth_step, form)
        elif p.rows - first > third:
            dense_tile(p, first, 2 * third, vecs, row_step, depth_step, form)
        else:
            dense_tile(p, first, third, vecs, row_step, depth_step, form)
        first += tall


cdef inline void dense_by_width(const Dense* p, Py_ssize_t row_step, Py_ssize_t depth_step, Form form) noexcept nogil:
    if p.vecs == TILE_VECS:
        dense_column(p, TILE_VECS, row_step, depth_step, form)
    elif p.vecs == 3 and TILE_VECS > 3:
        dense_column(p, min(3, TILE_VECS), row_step, depth_step, form)
    elif p.vecs == 2 and TILE_VECS > 2:
        dense_column(p, 2, row_step, depth_step, form)
    else:
        dense_column(p, 1, row_step, depth_step, form)


cdef void multiply_dense(const Dense* p) noexcept nogil:
    if p.transposed:
        dense_by_width(p, 1, DENSE_PITCH, DENSE)
    elif p.pairs and HAS_PAIRS:
        dense_by_width(p, DENSE_PITCH, 1, PAIRS)
    else:
        dense_by_width(p, DENSE_PITCH, 1, DENSE)

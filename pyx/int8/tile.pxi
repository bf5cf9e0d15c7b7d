# The register tile for int8. It has the shape of the float tile, with a word of cells in the place of each value.
#
# A tile only stores its sums. Rounding them takes as long as a shallow product, so that has a tight loop of its own.

cdef enum:
    PANEL = TILE_VECS * LANES  # the widest product
    TILE_ROWS = 8  # the tallest tile: each row takes a general register
    WEIGHT_VECTOR = WORD_CELLS * LANES  # bytes of the weights for one word of depth and one vector of targets
    HELD_SUMS = 96  # vectors that wait to be rounded: a whole number of tiles of any width


cdef public struct Run:
    # Words that follow each other both in a patch and in a filter. A depthwise run has one.
    Py_ssize_t source  # bytes into the patch
    Py_ssize_t word  # of the filter


cdef enum Form:
    DENSE
    DEPTHWISE  # each column has its own word of a
    WIDENED  # b has cells in the place of weights


cdef struct Product:
    # c[i, j] = start[j] + the sum over all runs of a[i, k] * b[k, j], for so many vectors of columns.
    const uint8_t* a  # row i's patch starts at a + row_offsets[i]
    const Py_ssize_t* row_offsets  # followed by TILE_ROWS more that can be read, whose sums are dropped
    const Run* runs
    Py_ssize_t run_count, run_words
    const int8_t* b  # words by vectors
    const int32_t* start
    Py_ssize_t vecs
    Stream ahead  # what will be needed next


cdef inline void pad_rows(Py_ssize_t* row_offsets, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(TILE_ROWS):
        row_offsets[rows + i] = 0


cdef inline void add_products(
    words* sums, const uint8_t** a_rows, Py_ssize_t offset, const int8_t* b, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    """One word of the depth."""
    cdef words b_row[TILE_VECS]
    cdef words cells
    cdef Py_ssize_t i, j
    for j in range(vecs):
        b_row[j] = wload(b + j * VECTOR_BYTES) if form == WIDENED else wload_weights(b + j * WEIGHT_VECTOR)
    for i in range(rows):
        if form == DEPTHWISE:
            for j in range(vecs):
                cells = wload_factor(a_rows[i] + offset + j * VECTOR_BYTES)
                sums[i * vecs + j] = wdot(sums[i * vecs + j], cells, b_row[j])
        else:
            cells = wload_word(a_rows[i] + offset)
            for j in range(vecs):
                sums[i * vecs + j] = wdot_word(sums[i * vecs + j], cells, b_row[j])


cdef inline void tile(
    Product* p, const Py_ssize_t* row_offsets, words* c, Py_ssize_t rows, Py_ssize_t vecs, Form form
) noexcept nogil:
    """The last three arguments are constants."""
    cdef words sums[TILE_SUMS]
    cdef const uint8_t* a_rows[TILE_ROWS]
    cdef Py_ssize_t i, j, offset, end, step = vecs * (VECTOR_BYTES if form == WIDENED else WEIGHT_VECTOR)
    cdef const Run* run = p.runs
    cdef const int8_t* b
    cdef Stream ahead = p.ahead
    for i in range(rows):
        a_rows[i] = hidden(p.a + row_offsets[i])
        for j in range(vecs):
            sums[i * vecs + j] = wload(p.start + j * LANES)

    while run < p.runs + p.run_count:
        offset, b = run.source, p.b + run.word * step
        end = offset + 4 * p.run_words
        if form == DEPTHWISE or p.run_words & 1:
            add_products(sums, a_rows, offset, b, rows, vecs, form)
            offset, b = offset + 4, b + step
        while form != DEPTHWISE and offset != end:
            if 2 * vecs > TILE_VECS:  # a narrower tile has no register to spare
                prefetch(ahead.at)
                ahead.at = <const char*>hidden(<const uint8_t*>ahead.at + ahead.step)
            add_products(sums, a_rows, offset, b, rows, vecs, form)
            add_products(sums, a_rows, offset + 4, b + step, rows, vecs, form)
            offset, b = hidden_offset(offset + 8), b + 2 * step
        run += 1
    p.ahead.at = ahead.at
    for i in range(rows * vecs):
        wstore(c + i, wopaque(sums[i]))  # a plain copy becomes a memcpy, which keeps the sums in memory


cdef inline void tile_column(
    Product* p, Py_ssize_t first, Py_ssize_t rows, words* c, Py_ssize_t vecs, Form form
) noexcept nogil:
    """Covers the rows with tiles as tall as the registers allow, and shorter ones at the end."""
    cdef const Py_ssize_t* row_offsets = p.row_offsets + first
    cdef Py_ssize_t tall = min(TILE_ROWS, TILE_SUMS // vecs)
    while rows >= tall - 1:
        tile(p, row_offsets, c, tall, vecs, form)
        row_offsets, rows, c = row_offsets + tall, rows - tall, c + tall * vecs
    while rows > 1:
        tile(p, row_offsets, c, tall // 2, vecs, form)
        row_offsets, rows, c = row_offsets + tall // 2, rows - tall // 2, c + tall // 2 * vecs
    if rows == 1:
        tile(p, row_offsets, c, 1, vecs, form)


cdef inline void tile_by_width(Product* p, Py_ssize_t first, Py_ssize_t rows, words* c, Form form) noexcept nogil:
    if p.vecs == TILE_VECS:
        tile_column(p, first, rows, c, TILE_VECS, form)
    elif p.vecs == 1:
        tile_column(p, first, rows, c, 1, form)
    elif p.vecs == 2 and TILE_VECS > 2:
        tile_column(p, first, rows, c, 2, form)
    elif TILE_VECS > 3:
        tile_column(p, first, rows, c, 3, form)


cdef void multiply(Product* p, Py_ssize_t first, Py_ssize_t rows, words* c, Form form) noexcept nogil:
    """So many rows of the product from `first` on. c has room for whole tiles."""
    if form == DEPTHWISE:
        tile_by_width(p, first, rows, c, DEPTHWISE)
    elif form == WIDENED and WORD_CELLS == 2:
        tile_by_width(p, first, rows, c, WIDENED)
    else:
        tile_by_width(p, first, rows, c, DENSE)


cdef inline void fetch_during(Product* p, const int8_t* start, Py_ssize_t size, Py_ssize_t rows) noexcept nogil:
    """Spreads the fetching of those bytes over so many rows of products like this one."""
    cdef Py_ssize_t turns = ceil_div(rows, min(TILE_ROWS, TILE_SUMS // p.vecs)) * p.run_count * (p.run_words // 2)
    p.ahead = Stream(<const char*>start, min(ceil_div(size, max(turns, 1)), <Py_ssize_t>CACHE_LINE))

# Winograd's F(2×2, 3×3) and F(4×4, 3×3) in whole numbers, for builds whose cells have 16 bits.
#
# The filters' transform is scaled so that it has no fractions, and all arithmetic may wrap. What comes out is then the
# direct sum times a constant, modulo 2^32, which gives that sum back exactly if it is small enough. The planner sees
# to that. Filters are transformed as they are needed, so that they take no more memory than their bytes.

cdef enum:
    MOST_SIDE = 6  # of a tile of inputs
    MIDDLE_CODE = 128  # is taken from each code, which halves the largest sum
    INVERSE_OF_NINE = 0x38E38E39  # modulo 2^32


cdef inline void transform_inputs(halves* d, Py_ssize_t pitch, Py_ssize_t size) noexcept nogil:
    """One line of a tile, in place."""
    cdef halves d0 = d[0], d1 = d[pitch], d2 = d[2 * pitch], d3 = d[3 * pitch], d4, outer, inner
    if size == 2:
        d[0], d[pitch], d[2 * pitch], d[3 * pitch] = d0 - d2, d1 + d2, d2 - d1, d3 - d1
        return
    d4 = d[4 * pitch]
    outer, inner = d4 - d2, d3 - d1
    d[0], d[5 * pitch] = ((d0 - d2) << 2) + outer, d[5 * pitch] - d3 - (inner << 2)
    d[3 * pitch], d[4 * pitch] = outer + (inner << 1), outer - (inner << 1)
    outer, inner = d4 - (d2 << 2), d3 - (d1 << 2)
    d[pitch], d[2 * pitch] = outer + inner, outer - inner


cdef inline halves transformed_tap(halves g0, halves g1, halves g2, Py_ssize_t point, Py_ssize_t size) noexcept nogil:
    """The filter's polynomial at 0, 1, -1, 2, -2 or infinity. Its factor is left to `transform_sums`."""
    if point == 0 or point == size + 1:
        return g2 if point else g0
    if point <= 2:
        return g0 + g2 + g1 if point == 1 else g0 + g2 - g1
    return g0 + (g2 << 2) + (g1 << 1) if point == 3 else g0 + (g2 << 2) - (g1 << 1)


cdef inline void transform_sums(
    const unsigned_words* m, Py_ssize_t pitch, unsigned_words* y, Py_ssize_t size
) noexcept nogil:
    """One line of a tile. It gives twice the outputs, or for the larger tile 24 times."""
    cdef unsigned_words near = m[pitch] + m[2 * pitch], near_gap = m[pitch] - m[2 * pitch], far, far_gap, end
    if size == 2:
        y[0], y[1] = near + (m[0] << 1), near_gap + (m[3 * pitch] << 1)
        return
    far, far_gap, end = m[3 * pitch] + m[4 * pitch], m[3 * pitch] - m[4 * pitch], m[5 * pitch]
    y[0] = ((m[0] + ((m[0] - near) << 1)) << 1) + far
    y[1] = (far_gap - (near_gap << 1)) << 1
    y[2] = (far - near) << 2
    y[3] = (((far_gap + end + (end << 1)) << 1) - near_gap) << 2


cdef inline words unscaled(unsigned_words y, Py_ssize_t size) noexcept nogil:
    """Of 4 or 576 times a sum."""
    return <words>y >> 2 if size == 2 else <words>(y * INVERSE_OF_NINE) >> 6


cdef public struct Int8Winograd:
    # A task computes a span of targets in one box, whose positions are tiles.
    Int8Convolve base


cdef struct Workspace:
    # A task's scratch. The first three have a matrix for each point of a tile.
    uint8_t* inputs  # tiles by sources
    int8_t* filters  # words by targets of a panel, for one row of points
    words* sums  # tiles by targets of a panel
    Py_ssize_t* input_rows
    uint8_t* padding  # a pixel of zero points
    Py_ssize_t sums_pitch


cdef inline Workspace find_workspace(const ConvSchedule* s, void* scratch) noexcept nogil:
    cdef Py_ssize_t side = s.rows.reach, rows = box_capacity(s) + TILE_ROWS
    cdef Workspace w
    w.inputs, w.filters = <uint8_t*>scratch, <int8_t*>scratch + s.stage_size
    w.sums, w.sums_pitch = <words*>(w.filters + side * filter_pitch(s)), (rows | 1) * (s.panel // LANES)
    w.input_rows = <Py_ssize_t*>(w.sums + side * side * w.sums_pitch)
    w.padding = <uint8_t*>(w.input_rows + rows)
    return w


cdef inline Py_ssize_t filter_pitch(const ConvSchedule* s) noexcept nogil:
    """With a line between two matrices, so that they do not meet in the same sets of the cache."""
    return 2 * s.sources * s.panel + CACHE_LINE


cdef public Py_ssize_t Int8Winograd_tasks(const Int8Winograd* k, const Pass* now) noexcept nogil:
    return Int8Convolve_tasks(&k.base, now)


cdef public void Int8Winograd_run(const Int8Winograd* k, const Task* task) noexcept nogil:
    if WORD_CELLS == 2 and k.base.base.schedule.rows.spread == 2:
        convolve_tiles(&k.base, task, 2)
    elif WORD_CELLS == 2:
        convolve_tiles(&k.base, task, 4)


cdef inline void convolve_tiles(const Int8Convolve* k, const Task* task, Py_ssize_t size) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Py_ssize_t target, row, col, point, side = size + 2, spans = count_spans(s)
    cdef Box box = find_box(s, task.now.batch, task.number // spans)
    cdef Py_ssize_t tiles = box.images * box.rows * box.cols
    cdef Piece piece = find_span(s, task.number % spans, 0)
    cdef Workspace w = find_workspace(s, task.scratch)
    cdef int32_t zeros[PANEL]
    cdef const int8_t* panel
    cdef Run whole_depth = Run(0, 0)
    cdef Columns columns
    cdef Product p
    if not (task.follows and piece.target):
        transform_box(s, &k.x, box, piece.group, w, size)

    memset(zeros, 0, sizeof(zeros))
    p.row_offsets, p.runs, p.run_count, p.run_words, p.start = w.input_rows, &whole_depth, 1, s.sources // 2, zeros
    for target from piece.target <= target < piece.end by s.panel:
        columns = find_columns(k, piece, target)
        panel, p.vecs = find_panel(&k.base, piece.group, target), ceil_div(columns.width, LANES)
        fetch_next_panel(&k.base, &p, panel, side * side * tiles)
        for row in range(side):
            transform_filters(s, panel, p.vecs, row, w.filters, size)
            for col in range(side):
                point = row * side + col
                p.a, p.b = w.inputs + point * s.image_pitch, w.filters + col * filter_pitch(s)
                multiply(&p, 0, tiles, w.sums + point * w.sums_pitch, WIDENED)
        finish_box(s, &columns, k.starts + padded_channel(s, piece.group, target), box, w, size)
    translate_region(&k.epilogue, box_region(s, box, piece))


cdef inline void transform_box(
    const ConvSchedule* s, const Operand* x, Box box, Py_ssize_t group, Workspace w, Py_ssize_t size
) noexcept nogil:
    cdef const uint8_t* pixels[MOST_SIDE * MOST_SIDE]
    cdef Py_ssize_t image, row, col, i, j, down, across, tile = 0, side = size + 2
    cdef const uint8_t* codes
    memset(w.padding, x.zero_point, s.sources)
    for image in range(box.image, box.image + box.images):
        codes = x.codes + image * s.rows.source * s.cols.source * s.source_channels + group * s.sources
        for row in range(box.row, box.row + box.rows):
            for col in range(box.col, box.col + box.cols):
                for i in range(side):
                    for j in range(side):
                        down, across = s.rows.origin + row * size + i, s.cols.origin + col * size + j
                        if <size_t>down < <size_t>s.rows.source and <size_t>across < <size_t>s.cols.source:
                            pixels[i * side + j] = codes + (down * s.cols.source + across) * s.source_channels
                        else:
                            pixels[i * side + j] = w.padding
                w.input_rows[tile] = tile * s.col_pitch
                transform_tile(pixels, s.sources, w.inputs + tile * s.col_pitch, s.image_pitch, size)
                tile += 1
    pad_rows(w.input_rows, tile)


cdef inline void transform_tile(
    const uint8_t** pixels, Py_ssize_t sources, uint8_t* cells, Py_ssize_t pitch, Py_ssize_t size
) noexcept nogil:
    cdef halves d[MOST_SIDE * MOST_SIDE]
    cdef Py_ssize_t first, c, i, j, side = size + 2
    cdef uint8_t* point
    for first from 0 <= first < sources by 2 * LANES:
        c = min(first, sources - 2 * LANES)  # the last vector overlaps the one before
        for j in range(side):
            for i in range(side):
                d[i * side + j] = <halves>wload_cells(pixels[i * side + j] + c)
            transform_inputs(d + j, side, size)
        point = cells + 2 * c
        for i in range(side):
            transform_inputs(d + i * side, 1, size)
            if i == 1:  # a constant shows at this one point alone
                d[side + 1] -= <halves>wsplat(0x10001 * MIDDLE_CODE * (4 if size == 2 else 36))
            for j in range(side):
                wstore(point, <words>d[i * side + j])
                point = <uint8_t*>hidden(point + pitch)


cdef inline void transform_filters(
    const ConvSchedule* s, const int8_t* panel, Py_ssize_t vecs, Py_ssize_t row, int8_t* cells, Py_ssize_t size
) noexcept nogil:
    """Each row of points gets a loop of its own."""
    cdef Py_ssize_t vectors = s.sources // 2 * vecs, pitch = filter_pitch(s)
    if row == 0:
        transform_filter_row(panel, vectors, 0, cells, pitch, size)
    elif row == size + 1:
        transform_filter_row(panel, vectors, size + 1, cells, pitch, size)
    elif row == 1:
        transform_filter_row(panel, vectors, 1, cells, pitch, size)
    elif row == 2 or size == 2:
        transform_filter_row(panel, vectors, 2, cells, pitch, size)
    elif row == 3:
        transform_filter_row(panel, vectors, 3, cells, pitch, size)
    else:
        transform_filter_row(panel, vectors, 4, cells, pitch, size)


cdef inline void transform_filter_row(
    const int8_t* panel, Py_ssize_t vectors, Py_ssize_t row, int8_t* cells, Py_ssize_t pitch, Py_ssize_t size
) noexcept nogil:
    """Each of the nine taps has so many vectors of weights."""
    cdef halves g[3]
    cdef Py_ssize_t i, j, tap = vectors * WEIGHT_VECTOR
    cdef const int8_t* top
    for i in range(vectors):
        for j in range(3):
            top = panel + j * tap + i * WEIGHT_VECTOR
            g[j] = transformed_tap(
                <halves>wload_weights(top),
                <halves>wload_weights(top + 3 * tap),
                <halves>wload_weights(top + 6 * tap),
                row,
                size,
            )
        for j in range(size + 2):
            wstore(cells + j * pitch + i * VECTOR_BYTES, <words>transformed_tap(g[0], g[1], g[2], j, size))


cdef inline void finish_box(
    const ConvSchedule* s, const Columns* columns, const int32_t* start, Box box, Workspace w, Py_ssize_t size
) noexcept nogil:
    cdef words sums[HELD_SUMS + 16 * TILE_VECS]
    cdef words first
    cdef Py_ssize_t targets[HELD_SUMS + 16]
    cdef Py_ssize_t image, row, col, rows, cols, i, j, corner, held = 0
    cdef Py_ssize_t vecs = ceil_div(columns.width, LANES), pixel = s.target_channels, line = s.cols.target * pixel
    for image in range(box.image, box.image + box.images):
        for row from box.row * size <= row < (box.row + box.rows) * size by size:
            rows = min(size, s.rows.target - row)
            for col from box.col * size <= col < (box.col + box.cols) * size by size:
                corner, cols = (image * s.rows.target + row) * line + col * pixel, min(size, s.cols.target - col)
                for j in range(vecs):
                    first = wload(start + j * LANES)
                    transform_outputs(w.sums + j, w.sums_pitch, first, sums + held * vecs + j, vecs, cols, size)
                for i in range(size):
                    for j in range(size):
                        targets[held + i * cols + j] = corner + i * line + j * pixel
                w.sums, held = w.sums + vecs, held + rows * cols
                if held * vecs >= HELD_SUMS:
                    finish_sums(columns, sums, targets, held)
                    held = 0
    finish_sums(columns, sums, targets, held)


cdef inline void transform_outputs(
    const words* m, Py_ssize_t pitch, words first, words* y, Py_ssize_t vecs, Py_ssize_t cols, Py_ssize_t size
) noexcept nogil:
    """One vector of a tile. Its rows are `cols` pixels apart, so each replaces what the last had beyond the map."""
    cdef unsigned_words columns[MOST_SIDE][4]
    cdef unsigned_words line[4]
    cdef Py_ssize_t i, j
    for j in range(size + 2):
        transform_sums(<const unsigned_words*>m + j * pitch, (size + 2) * pitch, columns[j], size)
    for i in range(size):
        transform_sums(&columns[0][i], 4, line, size)
        for j in range(size):
            y[(i * cols + j) * vecs] = wadd(unscaled(line[j], size), first)

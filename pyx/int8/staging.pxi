# How a box of an int8 convolution finds its input. Pitches are in bytes, and padding holds the zero point.
#
# For a dense or grouped convolution, the stage has a cell for each code. For a depthwise one, it has a word for each:
# the code itself, and then those of the same channel in the pixels to its left.

cdef struct InputRow:
    # One row of a box's input: `cols.inside` pixels from `codes` on, between the padding.
    const uint8_t* codes
    Py_ssize_t pitch, channels, zero_point
    Cells cols


cdef inline void fill_cells(cell* cells, Py_ssize_t count, Py_ssize_t code) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        cells[i] = code - CELL_SHIFT


cdef inline void copy_cells(cell* cells, const uint8_t* codes, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, at, per_vector = WORD_CELLS * LANES
    if count < per_vector:
        for i in range(count):
            cells[i] = codes[i] - CELL_SHIFT
        return
    for i from 0 <= i < count by per_vector:
        at = min(i, count - per_vector)  # the last vector overlaps the one before
        wstore(cells + at, wload_cells(codes + at))


cdef inline void stage_cells(InputRow line, cell* cells) noexcept nogil:
    cdef Py_ssize_t col, after = line.cols.before + line.cols.inside
    fill_cells(cells, line.cols.before * line.channels, line.zero_point)
    fill_cells(cells + after * line.channels, (line.cols.count - after) * line.channels, line.zero_point)
    cells += line.cols.before * line.channels
    if line.pitch == line.channels:
        copy_cells(cells, line.codes, line.cols.inside * line.channels)
    else:
        for col in range(line.cols.inside):
            copy_cells(cells + col * line.channels, line.codes + col * line.pitch, line.channels)


cdef inline void stage_word_column(
    InputRow line, uint8_t* stage, Py_ssize_t col_pitch, Py_ssize_t vecs, Py_ssize_t lanes
) noexcept nogil:
    """Some vectors of channels, along the whole line."""
    cdef words recent[4]
    cdef Py_ssize_t col, j
    cdef bint is_inside
    for j in range(vecs):
        recent[j] = wsplat(0)
    for col in range(-line.cols.before, line.cols.count - line.cols.before):
        is_inside = <size_t>col < <size_t>line.cols.inside
        for j in range(vecs):
            recent[j] = wpush(
                recent[j],
                wload_codes(line.codes + col * line.pitch + j * LANES, lanes) if is_inside else wsplat(line.zero_point),
            )
            wstore(stage + j * VECTOR_BYTES, recent[j])
        stage += col_pitch


cdef inline void stage_words(InputRow line, uint8_t* stage, Py_ssize_t col_pitch) noexcept nogil:
    cdef Py_ssize_t vecs
    while line.channels > 0:
        vecs = 4 if line.channels >= 4 * LANES else 2 if line.channels >= 2 * LANES else 1
        if vecs == 4:
            stage_word_column(line, stage, col_pitch, 4, LANES)
        elif vecs == 2:
            stage_word_column(line, stage, col_pitch, 2, LANES)
        else:
            stage_word_column(line, stage, col_pitch, 1, line.channels)
        line.codes, line.channels = line.codes + vecs * LANES, line.channels - vecs * LANES
        stage += vecs * VECTOR_BYTES


cdef void stage_band(
    const ConvSchedule* s, InputRow whole, Box box, Cells rows, uint8_t* stage
) noexcept nogil:
    """`whole` has the codes of the map's first pixel."""
    cdef Py_ssize_t image, row, pixel
    cdef InputRow line
    for image in range(box.images):
        for row in range(rows.count):
            line = whole
            if rows.before <= row < rows.before + rows.inside:
                pixel = source_pixel(s, box.image + image, rows, line.cols)
                line.codes += (pixel + (row - rows.before) * s.rows.step * s.cols.source) * s.source_channels
            else:
                line.cols.inside = 0
            if s.depthwise:
                stage_words(line, stage + image * s.image_pitch + row * s.row_pitch, s.col_pitch)
            else:
                stage_cells(line, <cell*>(stage + image * s.image_pitch + row * s.row_pitch))


cdef const uint8_t* box_input(
    const ConvSchedule* s, const Operand* x, Box box, Piece piece, uint8_t* stage
) noexcept nogil:
    """The corner of the box's input, in the channels that the piece reads."""
    cdef const uint8_t* codes = x.codes + (piece.target if s.depthwise else piece.group * s.sources)
    cdef Py_ssize_t down, across, channels = piece.end - piece.target if s.depthwise else s.sources
    cdef Cells rows, cols
    cdef uint8_t* band
    if not s.staged:
        rows = box_cells(&s.rows, box.row, box.rows)
        cols = box_cells(&s.cols, box.col, box.cols)
        return codes + source_pixel(s, box.image, rows, cols) * s.source_channels
    cdef InputRow line
    line.codes, line.pitch = codes, s.cols.step * s.source_channels
    line.channels, line.zero_point = channels, x.zero_point
    for down in range(max(s.rows.bands, 1)):
        rows = band_cells(&s.rows, box.row, box.rows, down)
        band = stage + down * band_length(&s.rows, s.rows.box) * s.row_pitch
        for across in range(max(s.cols.bands, 1)):
            line.cols = band_cells(&s.cols, box.col, box.cols, across)
            stage_band(s, line, box, rows, band)
            band += band_length(&s.cols, s.cols.box) * s.col_pitch
    return stage

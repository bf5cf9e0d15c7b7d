# How a box finds its input: in place, or copied to scratch with its padding.

cdef void clear_padding(const ConvSchedule* s, Py_ssize_t images, Cells rows, Cells cols, real* stage) noexcept nogil:
    cdef Py_ssize_t image, row, after = cols.before + cols.inside
    cdef real* line
    for image in range(images):
        for row in range(rows.count):
            line = stage + image * s.image_pitch + row * s.row_pitch
            if rows.before <= row < rows.before + rows.inside:
                clear(line, cols.before * s.col_pitch)
                clear(line + after * s.col_pitch, (cols.count - after) * s.col_pitch)
            else:
                clear(line, cols.count * s.col_pitch)


cdef struct Input:
    const stored* x
    const InputTransform* transform
    Py_ssize_t batch


cdef inline Py_ssize_t boxed_images(const ConvSchedule* s, Py_ssize_t batch) noexcept nogil:
    return (batch + 1) // 2 if s.pairing == IMAGES else batch


cdef const real* box_input(const ConvSchedule* s, Input input, Box box, Piece piece, real* stage) noexcept nogil:
    """The corner of the box's input, in the channels that the piece reads."""
    cdef Py_ssize_t channel = piece.target if s.depthwise else piece.group * s.sources + piece.source
    cdef Py_ssize_t channels = piece.end - piece.target if s.depthwise else piece.sources
    cdef Py_ssize_t down, across
    cdef Cells rows, cols
    cdef real* band
    if not s.staged:
        rows, cols = box_cells(&s.rows, box.row, box.rows), box_cells(&s.cols, box.col, box.cols)
        return <real*>bytes_at(input.x + channel + source_pixel(s, box.image, rows, cols) * s.source_channels)
    for down in range(max(s.rows.bands, 1)):
        rows = band_cells(&s.rows, box.row, box.rows, down)
        band = stage + down * band_length(&s.rows, s.rows.box) * s.row_pitch
        for across in range(max(s.cols.bands, 1)):
            cols = band_cells(&s.cols, box.col, box.cols, across)
            stage_cells(s, input, box, rows, cols, channel, channels, band)
            band += band_length(&s.cols, s.cols.box) * s.col_pitch
    return stage


cdef inline void stage_cells(
    const ConvSchedule* s, Input input, Box box, Cells rows, Cells cols, Py_ssize_t channel, Py_ssize_t channels,
    real* stage,
) noexcept nogil:
    cdef Py_ssize_t image, row, pixel, half = boxed_images(s, input.batch)
    cdef Py_ssize_t to_twin = half * s.rows.source * s.cols.source * s.source_channels
    cdef real* line
    cdef Matrix x
    clear_padding(s, box.images, rows, cols, stage)
    for image in range(box.images if cols.inside else 0):
        for row in range(rows.inside):
            pixel = source_pixel(s, box.image + image, rows, cols) + row * s.rows.step * s.cols.source
            x = read_only(input.x + pixel * s.source_channels + channel, s.cols.step * s.source_channels)
            line = stage + past_padding(s, rows, cols) + image * s.image_pitch + row * s.row_pitch
            if s.pairing == UNPAIRED or not HAS_PAIRS:
                fetch_rows(x, floats(line, s.col_pitch), cols.inside, channels, input.transform, channel)
            elif s.pairing == CHANNELS:
                clear(line, channels % 2 * cols.inside * s.col_pitch)  # for the half of a pair that has no channel
                fetch_rows(x, Matrix(<stored*>line, 2 * s.col_pitch), cols.inside, channels, input.transform, channel)
            else:
                fetch_pairs(
                    x, x.values + to_twin if box.image + image + half < input.batch else NULL,
                    floats(line, s.col_pitch), cols.inside, channels, input.transform, channel,
                )


cdef inline Range fitting_range(const stored* start, Py_ssize_t count) noexcept nogil:
    return Range(bytes_at(start), count * value_size(start) if count * value_size(start) <= RANGE_BYTES else 0)


cdef Range input_range(const ConvSchedule* s, Box box, const stored* x) noexcept nogil:
    """All the rows of x that the box reads from, if they are not too many to wait in the cache."""
    cdef Cells rows = box_cells(&s.rows, box.row, box.rows), cols = box_cells(&s.cols, box.col, box.cols)
    cdef Py_ssize_t lines = (box.images - 1) * s.rows.source + (rows.inside - 1) * s.rows.step
    return fitting_range(
        x + source_pixel(s, box.image, rows, cols) * s.source_channels,
        (lines * s.cols.source + cols.inside * s.cols.step) * s.source_channels,
    )


cdef void expect_outputs(
    Lookahead* ahead, const Epilogue* e, const stored* partner, const stored* y, Region region
) noexcept nogil:
    """What an epilogue and the partial sums will touch, if that is one stretch of memory."""
    if region.runs == 1 and region.channels == region.width:
        expect(ahead, fitting_range(y + region.first, region.pixels * region.width))
        if e.residual and e.residual != y:
            expect(ahead, fitting_range(e.residual + region.first, region.pixels * region.width))
        if e.clamp_mask.map:
            expect(ahead, fitting_range(e.clamp_mask.map + region.first, region.pixels * region.width))
        if e.slope_at:
            expect(ahead, fitting_range(e.slope_at + region.first, region.pixels * region.width))
        if partner and partner != e.clamp_mask.map:
            expect(ahead, fitting_range(partner + region.first, region.pixels * region.width))

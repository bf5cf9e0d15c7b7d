# How a convolution's positions are cut into boxes that fit the cache, and which cells a box reads and writes.
# pytiml/_convolution/cuts.py chooses the sizes.

cdef public struct Axis:
    Py_ssize_t positions  # where the kernel is applied
    Py_ssize_t box  # positions per box
    Py_ssize_t source, target  # the extents of the two maps
    Py_ssize_t origin  # the first source cell that position 0 reads: negative in the padding
    Py_ssize_t stride  # source cells from one position to the next
    Py_ssize_t reach  # source cells that one position spans
    Py_ssize_t step  # source cells from one staged cell to the next: a strided 1×1 kernel stages only what it reads
    Py_ssize_t spread  # target cells from one position to the next
    Py_ssize_t bands  # 0, or for a widely dilated kernel its taps, each of which is staged as a band of its own
    Py_ssize_t lead, dilation  # band b starts (lead + b * dilation) // spread source cells after the first


cdef public enum Pairing:
    # What the two halves of a pair are, if the tile multiplies pairs. Pitches then count those.
    UNPAIRED
    CHANNELS  # two neighbours
    IMAGES  # one from each half of the batch, for a weight gradient, whose boxes then cover the first half


cdef public struct ConvSchedule:
    Pairing pairing
    Axis rows, cols
    Py_ssize_t box_images
    Py_ssize_t groups
    Py_ssize_t taps  # cells of the kernel
    Py_ssize_t sources, targets  # channels per group
    Py_ssize_t source_channels, target_channels  # of the whole maps
    Py_ssize_t block  # source channels per product
    Py_ssize_t panel  # target channels per product
    Py_ssize_t span  # target channels per task
    bint depthwise  # one group, one source, and the source channel is the target channel
    bint staged  # a box's input is copied to scratch with its padding, not read in place
    bint outgrows_cache  # its maps do
    Py_ssize_t stage_size
    Py_ssize_t image_pitch, row_pitch, col_pitch  # of the input as the tile reads it


cdef public struct Phase:
    # The target cells at (row, col) modulo the spread, and the taps that reach them. A convolution
    # has one phase. Its adjoint has one per cell of a stride, and so never multiplies by an inserted zero.
    Py_ssize_t row, col, first_tap, taps


cdef struct Box:
    Py_ssize_t image, images, row, rows, col, cols


cdef struct Piece:
    # A part of the weights: a block of `sources` channels from `source` on, and a span of targets up to `end`.
    Py_ssize_t group, source, sources, target, end


cdef inline Py_ssize_t depth_of(const ConvSchedule* s, Py_ssize_t sources) noexcept nogil:
    """The steps that the tile takes for so many sources at one tap."""
    return (sources + 1) // 2 if s.pairing == CHANNELS else sources


cdef inline Py_ssize_t count_spans(const ConvSchedule* s) noexcept nogil:
    return s.groups * ceil_div(s.targets, s.span)


cdef inline Py_ssize_t count_pieces(const ConvSchedule* s) noexcept nogil:
    return count_spans(s) * ceil_div(s.sources, s.block)


cdef Piece find_span(const ConvSchedule* s, Py_ssize_t index, Py_ssize_t block) noexcept nogil:
    cdef Py_ssize_t per_group = ceil_div(s.targets, s.span)
    cdef Py_ssize_t target = index % per_group * s.span, source = block * s.block
    return Piece(index // per_group, source, min(s.block, s.sources - source), target, min(target + s.span, s.targets))


cdef inline Piece find_piece(const ConvSchedule* s, Py_ssize_t index) noexcept nogil:
    return find_span(s, index % count_spans(s), index // count_spans(s))


cdef inline Py_ssize_t panel_width(const ConvSchedule* s, Piece piece, Py_ssize_t target) noexcept nogil:
    return min(s.panel, piece.end - target)


cdef inline Py_ssize_t count_boxes(const ConvSchedule* s, Py_ssize_t batch) noexcept nogil:
    cdef Py_ssize_t per_image = ceil_div(s.rows.positions, s.rows.box) * ceil_div(s.cols.positions, s.cols.box)
    return ceil_div(batch, s.box_images) * per_image


cdef inline Py_ssize_t box_capacity(const ConvSchedule* s) noexcept nogil:
    return s.box_images * s.rows.box * s.cols.box


cdef Box find_box(const ConvSchedule* s, Py_ssize_t batch, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t across = ceil_div(s.cols.positions, s.cols.box), down = ceil_div(s.rows.positions, s.rows.box)
    cdef Box box
    box.image = index // (across * down) * s.box_images
    box.row = index // across % down * s.rows.box
    box.col = index % across * s.cols.box
    box.images = min(s.box_images, batch - box.image)
    box.rows = min(s.rows.box, s.rows.positions - box.row)
    box.cols = min(s.cols.box, s.cols.positions - box.col)
    return box


cdef Py_ssize_t list_offsets(
    Py_ssize_t* offsets, Box box, Py_ssize_t first, Py_ssize_t per_image, Py_ssize_t per_row, Py_ssize_t per_col
) noexcept nogil:
    """Writes an offset for each position of the box, and returns their number."""
    cdef Py_ssize_t image, row, col, offset, count = 0
    for image in range(box.images):
        for row in range(box.rows):
            offset = first + image * per_image + row * per_row
            for col in range(box.cols):
                offsets[count + col] = offset
                offset += per_col
            count += box.cols
    return count


cdef inline Py_ssize_t list_sources(const ConvSchedule* s, Box box, Py_ssize_t* offsets) noexcept nogil:
    """Where each position's patch starts, from the pointer that `box_input` gives."""
    return list_offsets(offsets, box, 0, s.image_pitch, s.rows.stride * s.row_pitch, s.cols.stride * s.col_pitch)


cdef inline Py_ssize_t list_targets(
    const ConvSchedule* s, Box box, Py_ssize_t row, Py_ssize_t col, Py_ssize_t* offsets
) noexcept nogil:
    """Where each position is in the target map, if the first one is at (row, col)."""
    cdef Py_ssize_t pixel = s.target_channels, line = s.cols.target * pixel, image = s.rows.target * line
    return list_offsets(
        offsets, box, box.image * image + row * line + col * pixel, image, s.rows.spread * line, s.cols.spread * pixel
    )


cdef Py_ssize_t list_phase(
    const ConvSchedule* s, Box box, Phase phase, Py_ssize_t* sources, Py_ssize_t* targets
) noexcept nogil:
    """Lists the positions of the box at which the phase is inside the target map."""
    cdef Py_ssize_t row = box.row * s.rows.spread + phase.row, col = box.col * s.cols.spread + phase.col
    box.rows = min(box.rows, ceil_div(s.rows.target - row, s.rows.spread))
    box.cols = min(box.cols, ceil_div(s.cols.target - col, s.cols.spread))
    list_sources(s, box, sources)
    return list_targets(s, box, row, col, targets)


cdef Region box_region(const ConvSchedule* s, Box box, Piece piece) noexcept nogil:
    """The box's part of the target map. A box is whole images, whole rows, or a part of one row."""
    cdef Py_ssize_t row = box.row * s.rows.spread, rows = min(box.rows * s.rows.spread, s.rows.target - row)
    cdef Py_ssize_t col = box.col * s.cols.spread, cols = min(box.cols * s.cols.spread, s.cols.target - col)
    cdef Py_ssize_t width = s.target_channels, first = ((box.image * s.rows.target + row) * s.cols.target + col) * width
    cdef Py_ssize_t channel = piece.group * s.targets + piece.target
    if cols == s.cols.target:
        rows, cols = 1, box.images * rows * cols
    return Region(first, rows, s.cols.target * width, cols, channel, piece.end - piece.target, width)


cdef struct Cells:
    # Along one axis, a box's input is `before` cells of padding, `inside` cells from `first` on, and padding again.
    Py_ssize_t count, before, inside, first


cdef inline Cells cells_from(const Axis* axis, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t before = min(max(-start, 0), count)
    return Cells(count, before, max(min(count, axis.source - start) - before, 0), start + before)


cdef inline Cells box_cells(const Axis* axis, Py_ssize_t position, Py_ssize_t positions) noexcept nogil:
    cdef Py_ssize_t start = axis.origin + position * axis.stride * axis.step
    return cells_from(axis, start, (positions - 1) * axis.stride + axis.reach)


cdef inline Py_ssize_t band_length(const Axis* axis, Py_ssize_t positions) noexcept nogil:
    return (positions - 1) * axis.stride + 1


cdef inline Cells band_cells(
    const Axis* axis, Py_ssize_t position, Py_ssize_t positions, Py_ssize_t band
) noexcept nogil:
    if not axis.bands:
        return box_cells(axis, position, positions)
    cdef Py_ssize_t start = axis.origin + position * axis.stride + (axis.lead + band * axis.dilation) // axis.spread
    return cells_from(axis, start, band_length(axis, positions))


cdef inline Py_ssize_t source_pixel(const ConvSchedule* s, Py_ssize_t image, Cells rows, Cells cols) noexcept nogil:
    return (image * s.rows.source + rows.first) * s.cols.source + cols.first


cdef inline Py_ssize_t past_padding(const ConvSchedule* s, Cells rows, Cells cols) noexcept nogil:
    return rows.before * s.row_pitch + cols.before * s.col_pitch

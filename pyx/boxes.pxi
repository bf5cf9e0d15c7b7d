# How a convolution's positions are cut into boxes that fit the cache, and how a box finds its input.
# pytiml/_convolution/sweep.py chooses the sizes.

cdef struct Axis:
    Py_ssize_t positions  # where the kernel is applied
    Py_ssize_t box  # positions per box
    Py_ssize_t source, target  # the extents of the two maps
    Py_ssize_t origin  # the first source cell that position 0 reads: negative in the padding
    Py_ssize_t stride  # source cells from one position to the next
    Py_ssize_t reach  # source cells that one position spans
    Py_ssize_t spread  # target cells from one position to the next


cdef struct Sweep:
    Axis rows, cols
    Py_ssize_t box_images
    Py_ssize_t groups
    Py_ssize_t sources, targets  # channels per group
    Py_ssize_t source_channels, target_channels  # of the whole maps
    Py_ssize_t block  # source channels per product
    bint depthwise  # one group, one source, and the source channel is the target channel
    bint staged  # a box's input is copied to scratch with its padding, not read in place
    Py_ssize_t image_pitch, row_pitch, col_pitch  # of the input as the tile reads it


cdef struct Box:
    Py_ssize_t image, images, row, rows, col, cols


cdef inline Py_ssize_t count_boxes(const Sweep* s, Py_ssize_t batch) noexcept nogil:
    cdef Py_ssize_t per_image = ceil_div(s.rows.positions, s.rows.box) * ceil_div(s.cols.positions, s.cols.box)
    return ceil_div(batch, s.box_images) * per_image


cdef inline Py_ssize_t box_capacity(const Sweep* s) noexcept nogil:
    return s.box_images * s.rows.box * s.cols.box


cdef Box find_box(const Sweep* s, Py_ssize_t batch, Py_ssize_t index) noexcept nogil:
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


cdef inline Py_ssize_t list_sources(const Sweep* s, Box box, Py_ssize_t* offsets) noexcept nogil:
    """Where each position's patch starts, from the pointer that `box_input` gives."""
    return list_offsets(offsets, box, 0, s.image_pitch, s.rows.stride * s.row_pitch, s.cols.stride * s.col_pitch)


cdef inline Py_ssize_t list_targets(
    const Sweep* s, Box box, Py_ssize_t row, Py_ssize_t col, Py_ssize_t* offsets
) noexcept nogil:
    """Where each position is in the target map, if the first one is at (row, col)."""
    cdef Py_ssize_t pixel = s.target_channels, line = s.cols.target * pixel, image = s.rows.target * line
    return list_offsets(
        offsets, box, box.image * image + row * line + col * pixel, image, s.rows.spread * line, s.cols.spread * pixel
    )


cdef const real* box_input(const Sweep* s, Box box, real* x, Py_ssize_t channels, real* stage) noexcept nogil:
    """The corner of the box's input in `channels` channels, where x points at the first of them."""
    cdef Py_ssize_t top = s.rows.origin + box.row * s.rows.stride, left = s.cols.origin + box.col * s.cols.stride
    if not s.staged:
        return x + box.image * s.image_pitch + top * s.row_pitch + left * s.col_pitch

    cdef Py_ssize_t rows = (box.rows - 1) * s.rows.stride + s.rows.reach
    cdef Py_ssize_t cols = (box.cols - 1) * s.cols.stride + s.cols.reach
    cdef Py_ssize_t before = max(-left, 0), inside = min(cols, s.cols.source - left) - before
    cdef Py_ssize_t image, row, pixel
    cdef real* line
    for image in range(box.images):
        for row in range(rows):
            line = stage + image * s.image_pitch + row * s.row_pitch
            if inside <= 0 or not 0 <= top + row < s.rows.source:
                clear(line, cols * s.col_pitch)
                continue
            pixel = ((box.image + image) * s.rows.source + top + row) * s.cols.source + left + before
            clear(line, before * s.col_pitch)
            copy_rows(
                Matrix(x + pixel * s.source_channels, s.source_channels),
                Matrix(line + before * s.col_pitch, s.col_pitch),
                inside,
                channels,
            )
            clear(line + (before + inside) * s.col_pitch, (cols - before - inside) * s.col_pitch)
    return stage


cdef inline real* stage_after(Py_ssize_t* tables_end) noexcept nogil:
    """The first cache line of scratch behind the offset tables."""
    return <real*>((<size_t>tables_end + 63) & ~<size_t>63)

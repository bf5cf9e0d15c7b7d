# The gradient of a convolution's weights: patches^T times dy, added to the packed gradient.

cdef public struct ConvGradient:
    # The base of both algorithms. A task owns one piece of the gradient.
    # Small weights make too few tasks, so the boxes are split into parts as well. Each part then writes
    # a gradient of its own, and `AddParts` sums them.
    const stored* x
    InputTransform input_transform  # optional
    const stored* dy
    real* gradient
    ConvSchedule schedule
    Py_ssize_t part_count, part_size


cdef struct Share:
    # What one task adds to the gradient: a piece, over the boxes from `first` up to `end`.
    Piece piece
    Py_ssize_t first, end
    real* gradient


cdef inline Py_ssize_t count_shares(const ConvGradient* k) noexcept nogil:
    return k.part_count * count_pieces(&k.schedule)


cdef Share begin_share(const ConvGradient* k, const Task* task) noexcept nogil:
    """A part's own gradient starts from zero."""
    cdef const ConvSchedule* s = &k.schedule
    cdef Py_ssize_t target, part = task.number // count_pieces(s), boxes
    cdef Piece piece = find_piece(s, task.number % count_pieces(s))
    cdef Share share
    boxes = count_boxes(s, boxed_images(s, task.now.batch))
    share.piece, share.gradient = piece, k.gradient + part * k.part_size
    share.first, share.end = part * boxes // k.part_count, (part + 1) * boxes // k.part_count
    if k.part_count > 1:
        for target from piece.target <= target < piece.end by s.panel:
            clear(
                share.gradient + weight_offset(s, all_taps(s.taps), piece.group, target, piece.source),
                piece.sources * s.taps * whole_vectors(panel_width(s, piece, target)),
            )
    return share


cdef void expect_operands(
    const ConvGradient* k, Lookahead* ahead, Share share, Py_ssize_t batch, Py_ssize_t number
) noexcept nogil:
    """That box of x and dy, where the piece reads at least half of each pixel."""
    cdef const ConvSchedule* s = &k.schedule
    reset_lookahead(ahead, s.outgrows_cache)
    if number == share.end:
        return
    cdef Box box = find_box(s, boxed_images(s, batch), number)
    cdef Region region
    while box.images > 0:
        region = box_region(s, box, share.piece)
        if region.runs == 1 and 2 * region.channels >= region.width:
            expect(ahead, fitting_range(k.dy + region.first, region.pixels * region.width))
        if 2 * (region.channels if s.depthwise else share.piece.sources) >= s.source_channels:
            expect(ahead, input_range(s, box, k.x))
        box = twin_box(s, batch, box)


cdef inline Box twin_box(const ConvSchedule* s, Py_ssize_t batch, Box box) noexcept nogil:
    """The images that those of the box are paired with. There may be fewer, or none."""
    box.image += boxed_images(s, batch)
    box.images = min(box.images, batch - box.image)
    return box


cdef public struct WeightGradient:
    # The direct algorithm.
    ConvGradient base
    const Py_ssize_t* patch  # starts with the offset of each tap
    bint packs  # a box of dy is copied into panels first; otherwise it must fill whole vectors


cdef public Py_ssize_t WeightGradient_tasks(const WeightGradient* k, const Pass* now) noexcept nogil:
    return count_shares(&k.base)


cdef public void WeightGradient_run(const WeightGradient* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Share share = begin_share(&k.base, task)
    cdef Piece piece = share.piece
    cdef Py_ssize_t padded = whole_vectors(piece.end - piece.target), rows = piece.sources * s.taps
    cdef real* stage = <real*>task.scratch
    cdef real* panels = stage + s.stage_size
    cdef Py_ssize_t* pixels = <Py_ssize_t*>(panels + k.packs * box_capacity(s) * padded)
    cdef Py_ssize_t* cells = pixels + box_capacity(s)
    cdef Py_ssize_t* lines = cells + rows
    cdef Epilogue epilogue = plain_store()
    cdef Lookahead ahead
    cdef Product p = Product(
        a=NULL, row_offsets=cells, depth_offsets=pixels, b=NULL, b_pitch=0, epilogue=&epilogue, y=NULL,
        target_offsets=lines, channel=0, rows=rows, depth=0, width=0, resumed=NULL, resumed_offsets=lines,
        form=form_of(s), ahead=&ahead,
    )
    cdef Py_ssize_t number, target, batch = task.now.batch
    cdef const real* corner
    cdef Matrix dy
    cdef Box box

    for number in range(share.first, share.end):
        box = find_box(s, boxed_images(s, batch), number)
        corner = box_input(s, Input(k.base.x, &k.base.input_transform, batch), box, piece, stage)
        p.depth = list_sources(s, box, pixels)
        dy = read_only(k.base.dy + box_region(s, box, piece).first + piece.group * s.targets, s.target_channels)
        if k.packs:
            pack_panels(s, dy, box, batch, piece, panels)
        expect_operands(&k.base, &ahead, share, batch, number + 1)
        spread_over(&ahead, rows * p.depth * padded // LANES)
        for target from piece.target <= target < piece.end by s.panel:
            p.a, p.width = corner + (target - piece.target if s.depthwise else 0), panel_width(s, piece, target)
            p.b = panels + (target - piece.target) * p.depth if k.packs else floats_at(dy.values + target)
            p.b_pitch = whole_vectors(p.width) if k.packs else dy.pitch
            p.resumed = share.gradient + weight_offset(s, all_taps(s.taps), piece.group, target, piece.source)
            p.y = as_stored(p.resumed)
            list_gradient_rows(k, piece.sources, whole_vectors(p.width), cells, lines)
            multiply(&p)


cdef void list_gradient_rows(
    const WeightGradient* k, Py_ssize_t sources, Py_ssize_t width, Py_ssize_t* cells, Py_ssize_t* lines
) noexcept nogil:
    """Tap by tap, so that a tile's rows share a cache line of the input."""
    cdef Py_ssize_t tap, source, offset, taps = k.base.schedule.taps
    for tap in range(taps):
        offset = k.patch[tap]
        for source in range(sources):
            cells[tap * sources + source] = offset + source
            lines[tap * sources + source] = (source * taps + tap) * width


cdef void pack_panels(
    const ConvSchedule* s, Matrix dy, Box box, Py_ssize_t batch, Piece piece, real* panels
) noexcept nogil:
    """Pixel by pixel, so that dy is read in one stream."""
    cdef Py_ssize_t i, target, j, width, rows = box.images * box.rows * box.cols
    cdef Py_ssize_t twins = twin_box(s, batch, box).images * box.rows * box.cols
    cdef Py_ssize_t to_twin = boxed_images(s, batch) * s.rows.target * s.cols.target * dy.pitch
    cdef Py_ssize_t lead = lead_of(dy, piece.end - piece.target)
    cdef const stored* source
    cdef real* line
    cdef vec value
    for i in range(rows):
        for target from piece.target <= target < piece.end by s.panel:
            width, source = panel_width(s, piece, target), dy.values + i * dy.pitch + target
            line = panels + (target - piece.target) * rows + i * whole_vectors(width)
            for j from 0 <= j < width by LANES:
                value = stream_load(source + j, width - j, lead)
                if HAS_PAIRS and s.pairing == IMAGES:
                    value = vpair(value, stream_load(source + to_twin + j, width - j, lead) if i < twins else vzero())
                vstore(line + j, value)

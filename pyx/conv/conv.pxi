# A convolution and its adjoint, as products on the register tile.
#
# Weights are packed as [group][panel of targets][source][tap][target within the panel], with the
# last panel of a group padded to whole vectors. Where the tile multiplies pairs, two sources take the place of one.

cdef inline Phase all_taps(Py_ssize_t taps) noexcept nogil:
    return Phase(0, 0, 0, taps)


cdef inline Py_ssize_t weight_offset(
    const ConvSchedule* s, Phase phase, Py_ssize_t group, Py_ssize_t target, Py_ssize_t source
) noexcept nogil:
    """Where a source's taps start, in the panel that starts at `target`. Phases follow each other."""
    cdef Py_ssize_t padded = whole_vectors(s.targets), width = min(s.panel, padded - target)
    cdef Py_ssize_t depth = depth_of(s, s.sources)
    return (
        phase.first_tap * s.groups * padded * depth
        + ((group * padded + target) * depth + depth_of(s, source) * width) * phase.taps
    )


cdef Range next_weights(
    const ConvSchedule* s, const real* weights, Phase phase, Piece piece, Py_ssize_t target
) noexcept nogil:
    """The panel after this one: in the same span, then in its next block, and then in the next span."""
    cdef Py_ssize_t source = piece.source
    target += s.panel
    if target >= piece.end:
        source, target = source + s.block, piece.target
    if source >= s.sources:
        source, target = 0, piece.end if piece.end < s.targets else 0
    return float_range(
        weights + weight_offset(s, phase, piece.group, target, source),
        depth_of(s, min(s.block, s.sources - source)) * phase.taps * min(s.panel, whole_vectors(s.targets - target)),
    )


cdef inline Form form_of(const ConvSchedule* s) noexcept nogil:
    return DEPTHWISE if s.depthwise else DENSE if s.pairing == UNPAIRED else PAIRS


cdef public struct Convolution:
    # The base of the kernels that compute a convolution or its adjoint. A task computes a span of targets in one box.
    const stored* x
    InputTransform input_transform  # optional
    const real* weights
    stored* y
    Epilogue epilogue
    PartialSums partial_sums  # optional
    ConvSchedule schedule


cdef inline Py_ssize_t count_conv_tasks(const Convolution* k, const Pass* now) noexcept nogil:
    return count_boxes(&k.schedule, now.batch) * count_spans(&k.schedule)


cdef public struct Convolve:
    # The direct algorithm.
    Convolution base
    const Phase* phases
    Py_ssize_t phase_count
    const Py_ssize_t* patch  # per phase, the offset of each (source, tap) of a block
    bint heavy_weights
    Py_ssize_t sums_at  # in scratch


cdef public Py_ssize_t Convolve_tasks(const Convolve* k, const Pass* now) noexcept nogil:
    return count_conv_tasks(&k.base, now)


cdef public void Convolve_run(const Convolve* k, const Task* task) noexcept nogil:
    convolve(k, task, stored_input)


ctypedef const real* (*FindInput)(const Convolve* k, Box box, Piece piece, real* stage) noexcept nogil


cdef const real* stored_input(const Convolve* k, Box box, Piece piece, real* stage) noexcept nogil:
    return box_input(&k.base.schedule, Input(k.base.x, &k.base.input_transform, 0), box, piece, stage)


cdef void convolve(const Convolve* k, const Task* task, FindInput find_input) noexcept nogil:
    """Neighbouring tasks share a box, or with `heavy_weights`, a span: whichever is more to fetch.

    A task looks ahead to the next panel of weights, unless it has them all, and then to the next box.
    """
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Py_ssize_t batch = task.now.batch, boxes = count_boxes(s, batch), spans = count_spans(s)
    cdef Py_ssize_t number = task.number % boxes if k.heavy_weights else task.number // spans
    cdef Py_ssize_t span = task.number // boxes if k.heavy_weights else task.number % spans
    cdef Py_ssize_t blocks = ceil_div(s.sources, s.block)
    cdef Box box = find_box(s, batch, number)
    cdef real* stage = <real*>task.scratch
    cdef Py_ssize_t* sources = <Py_ssize_t*>(stage + s.stage_size)
    cdef Py_ssize_t* targets = sources + box_capacity(s)
    cdef Py_ssize_t* held = targets + box_capacity(s) if NARROW_MAPS else targets
    cdef real* sums = floats_at(k.base.y)  # of the blocks so far, which a narrow y could not hold
    cdef bint has_input = task.follows and span % ceil_div(s.targets, s.span) and (boxes == 1 or not k.heavy_weights)
    cdef Epilogue unfinished = plain_store()
    cdef bint streams = spans == 1 and not k.heavy_weights
    cdef const real* corner
    cdef Lookahead ahead
    cdef Product p
    cdef Phase phase
    cdef Piece piece
    cdef Py_ssize_t block, i, target, row

    p.row_offsets, p.resumed_offsets, p.form, p.ahead = sources, held, form_of(s), &ahead
    reset_lookahead(&ahead, s.outgrows_cache)
    if streams and number + 1 < boxes:
        expect_box(&k.base, &ahead, find_box(s, batch, number + 1))
    for block in range(blocks):
        piece = find_span(s, span, block)
        corner = stage
        if not (has_input and s.staged and blocks == 1 and not s.depthwise):
            corner = find_input(k, box, piece, stage)
        for i in range(k.phase_count):
            phase = k.phases[i]
            if block == 0 or k.phase_count > 1:
                p.rows = list_phase(s, box, phase, sources, targets)
            if NARROW_MAPS and blocks > 1:
                sums = stage + k.sums_at - piece.group * s.targets - piece.target
                for row in range(p.rows):
                    held[row] = (i * box_capacity(s) + row) * s.span
            p.resumed, p.epilogue, p.y, p.target_offsets = sums if block else NULL, &k.base.epilogue, k.base.y, targets
            if block < blocks - 1:
                p.epilogue, p.y, p.target_offsets = &unfinished, as_stored(sums), held
            p.depth = depth_of(s, piece.sources) * phase.taps
            p.depth_offsets = k.patch + phase.first_tap * depth_of(s, s.block)
            for target from piece.target <= target < piece.end by s.panel:
                p.a = corner + (target - piece.target if s.depthwise else 0)
                p.b = k.base.weights + weight_offset(s, phase, piece.group, target, piece.source)
                p.channel, p.width = piece.group * s.targets + target, panel_width(s, piece, target)
                p.b_pitch = whole_vectors(p.width)
                if not streams:
                    reset_lookahead(&ahead, s.outgrows_cache)
                    expect(&ahead, next_weights(s, k.base.weights, phase, piece, target))
                    spread_over(&ahead, p.rows * p.depth * p.b_pitch // LANES)
                multiply(&p)
    finish_region(&k.base.epilogue, &k.base.partial_sums, k.base.y, box_region(s, box, piece), number)


cdef void expect_box(const Convolution* k, Lookahead* ahead, Box box) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    expect_outputs(ahead, &k.epilogue, k.partial_sums.partner, k.y, box_region(s, box, find_span(s, 0, 0)))
    expect(ahead, input_range(s, box, k.x))
    spread_over(ahead, box.images * box.rows * box.cols * s.taps * depth_of(s, s.sources) * ceil_div(s.targets, LANES))


cdef public struct ExpandDepthwise:
    # A depthwise convolution that computes its input, a 1×1 convolution of x, straight into the stage.
    # The input transform is the epilogue of that expansion, so any of its operands may be missing.
    Convolve base
    const real* expansion  # its weights
    const Py_ssize_t* expansion_patch
    Py_ssize_t depth  # the channels of x, or their pairs
    Pairing pairing
    Activation activation  # optional: the expansion's


cdef public Py_ssize_t ExpandDepthwise_tasks(const ExpandDepthwise* k, const Pass* now) noexcept nogil:
    return Convolve_tasks(&k.base, now)


cdef public void ExpandDepthwise_run(const ExpandDepthwise* k, const Task* task) noexcept nogil:
    convolve(&k.base, task, expanded_input)


cdef const real* expanded_input(const Convolve* depthwise, Box box, Piece piece, real* stage) noexcept nogil:
    cdef const ExpandDepthwise* k = <const ExpandDepthwise*>depthwise  # which starts with its base
    cdef const ConvSchedule* s = &depthwise.base.schedule
    cdef Cells rows = box_cells(&s.rows, box.row, box.rows), cols = box_cells(&s.cols, box.col, box.cols)
    cdef Box inside = Box(0, box.images, 0, rows.inside, 0, cols.inside)
    cdef Py_ssize_t i, target, depth = k.depth, line = s.cols.source * depth
    cdef Py_ssize_t first = source_pixel(s, box.image, rows, cols) * depth
    cdef Py_ssize_t* sources = <Py_ssize_t*>(stage + s.stage_size) + 2 * box_capacity(s)
    cdef Py_ssize_t* targets = sources + box.images * rows.count * cols.count
    cdef real* widened = <real*>(targets + box.images * rows.count * cols.count)
    cdef Epilogue epilogue = as_epilogue(depthwise.base.input_transform)
    cdef Lookahead ahead
    cdef Matrix row
    cdef Product p = Product(
        a=<real*>bytes_at(depthwise.base.x), row_offsets=sources, depth_offsets=k.expansion_patch, b=NULL, b_pitch=0,
        epilogue=&epilogue, y=as_stored(stage - piece.target), target_offsets=targets, channel=0, rows=0, depth=depth,
        width=0, resumed=NULL, resumed_offsets=NULL, form=PAIRS if k.pairing else DENSE, ahead=&ahead,
    )
    clear_padding(s, box.images, rows, cols, stage)
    list_offsets(sources, inside, first, s.rows.source * line, line, depth)
    p.rows = list_offsets(targets, inside, past_padding(s, rows, cols), s.image_pitch, s.row_pitch, s.col_pitch)
    if not (k.pairing or is_wide(depthwise.base.x)):
        p.a, line = widened, cols.inside * depth
        for i in range(box.images * rows.inside if cols.inside else 0):
            copy_rows(read_only(depthwise.base.x + sources[i * cols.inside], 0), floats(widened + i * line, 0), 1, line)
        list_offsets(sources, inside, 0, rows.inside * line, line, depth)
    for target from piece.target <= target < piece.end by s.panel:
        p.b, p.channel, p.width = k.expansion + target * depth, target, panel_width(s, piece, target)
        p.b_pitch = whole_vectors(p.width)
        reset_lookahead(&ahead, s.outgrows_cache)
        expect(&ahead, float_range(p.b + s.panel * depth, s.panel * depth))
        spread_over(&ahead, p.rows * depth * p.b_pitch // LANES)
        multiply(&p)
    for i in range(box.images * rows.inside if k.activation.curve != NO_CURVE and cols.inside else 0):
        row = floats(stage + targets[i * cols.inside], s.col_pitch)
        activate_rows(&k.activation, row, row.values, NULL, 0, cols.inside, piece.end - piece.target)
    return stage

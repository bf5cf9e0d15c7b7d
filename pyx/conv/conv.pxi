# A convolution and its adjoint, as products on the register tile.
#
# Weights are packed as [group][panel of targets][source][tap][target within the panel], with the
# last panel of a group padded to whole vectors.

cdef inline Phase all_taps(Py_ssize_t taps) noexcept nogil:
    return Phase(0, 0, 0, taps)


cdef inline Py_ssize_t weight_offset(
    const ConvSchedule* s, Phase phase, Py_ssize_t group, Py_ssize_t target, Py_ssize_t source
) noexcept nogil:
    """Where a source's taps start, in the panel that starts at `target`. Phases follow each other."""
    cdef Py_ssize_t padded = whole_vectors(s.targets), width = min(s.panel, padded - target)
    return (
        phase.first_tap * s.groups * padded * s.sources
        + ((group * padded + target) * s.sources + source * width) * phase.taps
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
    return Range(
        weights + weight_offset(s, phase, piece.group, target, source),
        min(s.block, s.sources - source) * phase.taps * min(s.panel, whole_vectors(s.targets - target)),
    )


cdef public struct Convolution:
    # The base of the kernels that compute a convolution or its adjoint. A task computes a span of targets in one box.
    const real* x
    InputTransform input_transform  # optional
    const real* weights
    real* y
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


cdef public Py_ssize_t Convolve_tasks(const Convolve* k, const Pass* now) noexcept nogil:
    return count_conv_tasks(&k.base, now)


cdef public void Convolve_run(const Convolve* k, const Task* task) noexcept nogil:
    convolve(k, task, stored_input)


ctypedef const real* (*FindInput)(const Convolve* k, Box box, Piece piece, real* stage) noexcept nogil


cdef const real* stored_input(const Convolve* k, Box box, Piece piece, real* stage) noexcept nogil:
    return box_input(&k.base.schedule, k.base.x, &k.base.input_transform, box, piece, stage)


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
    cdef Epilogue unfinished = plain_store()
    cdef bint streams = spans == 1 and not k.heavy_weights
    cdef const real* corner
    cdef Lookahead ahead
    cdef Product p
    cdef Phase phase
    cdef Piece piece
    cdef Py_ssize_t block, i, target

    p.y, p.row_offsets, p.target_offsets, p.depthwise, p.ahead = k.base.y, sources, targets, s.depthwise, &ahead
    reset_lookahead(&ahead)
    if streams and number + 1 < boxes:
        expect_box(&k.base, &ahead, find_box(s, batch, number + 1))
    for block in range(blocks):
        piece = find_span(s, span, block)
        corner = find_input(k, box, piece, stage)
        p.resumes = block > 0
        p.epilogue = &k.base.epilogue if block == blocks - 1 else <const Epilogue*>&unfinished
        for i in range(k.phase_count):
            phase = k.phases[i]
            if block == 0 or k.phase_count > 1:
                p.rows = list_phase(s, box, phase, sources, targets)
            p.depth = piece.sources * phase.taps
            p.depth_offsets = k.patch + phase.first_tap * s.block
            for target from piece.target <= target < piece.end by s.panel:
                p.a = corner + (target - piece.target if s.depthwise else 0)
                p.b = k.base.weights + weight_offset(s, phase, piece.group, target, piece.source)
                p.channel, p.width = piece.group * s.targets + target, panel_width(s, piece, target)
                p.b_pitch = whole_vectors(p.width)
                if not streams:
                    reset_lookahead(&ahead)
                    expect(&ahead, next_weights(s, k.base.weights, phase, piece, target))
                    spread_over(&ahead, p.rows * p.depth * p.b_pitch // LANES)
                multiply(&p)
    finish_region(&k.base.epilogue, &k.base.partial_sums, k.base.y, box_region(s, box, piece), number)


cdef void expect_box(const Convolution* k, Lookahead* ahead, Box box) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    expect_outputs(ahead, &k.epilogue, k.y, box_region(s, box, find_span(s, 0, 0)))
    expect(ahead, input_range(s, box, k.x))
    spread_over(ahead, box.images * box.rows * box.cols * s.taps * s.sources * ceil_div(s.targets, LANES))


cdef public struct ExpandDepthwise:
    # A depthwise convolution that computes its input, a 1×1 convolution of x, straight into the stage.
    # The input transform is the epilogue of that expansion, so any of its operands may be missing.
    Convolve base
    const real* expansion  # its weights
    const Py_ssize_t* expansion_patch
    Py_ssize_t depth  # the channels of x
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
    cdef Py_ssize_t* sources = <Py_ssize_t*>(stage + s.stage_size) + 2 * box_capacity(s)
    cdef Py_ssize_t* targets = sources + box.images * rows.count * cols.count
    cdef Epilogue epilogue = as_epilogue(depthwise.base.input_transform)
    cdef Lookahead ahead
    cdef Matrix row
    cdef Product p = Product(
        a=depthwise.base.x, row_offsets=sources, depth_offsets=k.expansion_patch, b=NULL, b_pitch=0,
        epilogue=&epilogue, y=stage - piece.target, target_offsets=targets, channel=0, rows=0, depth=depth, width=0,
        resumes=False, depthwise=False, ahead=&ahead,
    )
    clear_padding(s, box.images, rows, cols, stage)
    list_offsets(sources, inside, source_pixel(s, box.image, rows, cols) * depth, s.rows.source * line, line, depth)
    p.rows = list_offsets(targets, inside, past_padding(s, rows, cols), s.image_pitch, s.row_pitch, s.col_pitch)
    for target from piece.target <= target < piece.end by s.panel:
        p.b, p.channel, p.width = k.expansion + target * depth, target, panel_width(s, piece, target)
        p.b_pitch = whole_vectors(p.width)
        reset_lookahead(&ahead)
        expect(&ahead, Range(p.b + s.panel * depth, s.panel * depth))
        spread_over(&ahead, p.rows * depth * p.b_pitch // LANES)
        multiply(&p)
    for i in range(box.images * rows.inside if k.activation.curve != NO_CURVE and cols.inside else 0):
        row = Matrix(stage + targets[i * cols.inside], s.col_pitch)
        activate_rows(&k.activation, row, row.values, NULL, 0, cols.inside, piece.end - piece.target)
    return stage


cdef public struct AdjointWeights:
    # Repacks a convolution's weights for its adjoint's `schedule`: channels swap roles, and taps go by phase.
    const real* weights
    real* adjoint
    const Phase* phases
    const Py_ssize_t* tap_order
    ConvSchedule schedule
    Py_ssize_t phase_count, old_panel


cdef public Py_ssize_t AdjointWeights_tasks(const AdjointWeights* k, const Pass* now) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    return s.groups * ceil_div(s.targets, s.panel) * ceil_div(s.sources, k.old_panel)


cdef public void AdjointWeights_run(const AdjointWeights* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    cdef Py_ssize_t across = ceil_div(s.sources, k.old_panel), down = ceil_div(s.targets, s.panel)
    cdef Py_ssize_t source = task.number % across * k.old_panel, sources = min(k.old_panel, s.sources - source)
    cdef Py_ssize_t target = task.number // across % down * s.panel, targets = min(s.panel, s.targets - target)
    cdef Py_ssize_t group = task.number // (across * down)
    cdef Py_ssize_t old_width = whole_vectors(sources), new_width = whole_vectors(targets)
    cdef Py_ssize_t i, slot, tap
    cdef ConvSchedule forward = s[0]
    cdef Phase phase
    cdef const real* old
    cdef real* new

    forward.sources, forward.targets, forward.panel = s.targets, s.sources, k.old_panel
    old = k.weights + weight_offset(&forward, all_taps(s.taps), group, source, target)
    for i in range(k.phase_count):
        phase = k.phases[i]
        for slot in range(phase.taps):
            tap = k.tap_order[phase.first_tap + slot]
            new = k.adjoint + weight_offset(s, phase, group, target, source) + slot * new_width
            if s.depthwise:
                memcpy(new, k.weights + target * s.taps + tap * new_width, new_width * sizeof(real))
            else:
                transpose(
                    read_only(old + tap * old_width, s.taps * old_width),
                    Matrix(new, phase.taps * new_width),
                    targets,
                    sources,
                )

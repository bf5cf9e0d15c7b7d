# A convolution and its adjoint, as products on the register tile.
#
# Weights are packed as [group][panel of targets][source][tap][target within the panel], with the
# last panel of a group padded to whole vectors.

cdef struct Phase:
    # The target cells at (row, col) modulo the spread, and the taps that reach them. A convolution
    # has one phase. Its adjoint has one per cell of a stride, and so never multiplies by an inserted zero.
    Py_ssize_t row, col, first_tap, taps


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


cdef class Convolve(MapKernel):
    """A convolution or its adjoint. A task computes a span of targets in one box.

    Neighbouring tasks share a box, or with `heavy_weights`, a span: whichever is more to fetch.
    A task looks ahead to the next panel of weights, unless it has them all, and then to the next box.
    """

    cdef public real[::1] weights
    cdef public Py_ssize_t[::1] patch  # per phase, the offset of each (source, tap) of a block
    cdef public Phase[::1] phases
    cdef public ConvSchedule schedule
    cdef public bint heavy_weights

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return count_boxes(&self.schedule, self.now.batch) * count_spans(&self.schedule)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Py_ssize_t boxes = count_boxes(s, self.now.batch), spans = count_spans(s)
        cdef Py_ssize_t number = task % boxes if self.heavy_weights else task // spans
        cdef Py_ssize_t span = task // boxes if self.heavy_weights else task % spans
        cdef Py_ssize_t blocks = ceil_div(s.sources, s.block), phases = self.phases.shape[0]
        cdef Box box = find_box(s, self.now.batch, number)
        cdef real* stage = <real*>scratch
        cdef Py_ssize_t* sources = <Py_ssize_t*>(stage + s.stage_size)
        cdef Py_ssize_t* targets = sources + box_capacity(s)
        cdef Epilogue unfinished = plain_store(self.epilogue.y)
        cdef bint streams = spans == 1 and not self.heavy_weights
        cdef const real* corner
        cdef Lookahead ahead
        cdef Product p
        cdef Phase phase
        cdef Piece piece
        cdef Py_ssize_t block, i, target

        p.row_offsets, p.target_offsets, p.depthwise, p.ahead = sources, targets, s.depthwise, &ahead
        reset_lookahead(&ahead)
        if streams and number + 1 < boxes:
            self.expect_box(&ahead, find_box(s, self.now.batch, number + 1))
        for block in range(blocks):
            piece = find_span(s, span, block)
            corner = self.input(box, piece, stage)
            p.resumes = block > 0
            p.out = &self.epilogue if block == blocks - 1 else &unfinished
            for i in range(phases):
                phase = self.phases[i]
                if block == 0 or phases > 1:
                    p.rows = list_phase(s, box, phase, sources, targets)
                p.depth = piece.sources * phase.taps
                p.depth_offsets = &self.patch[0] + phase.first_tap * s.block
                for target from piece.target <= target < piece.end by s.panel:
                    p.a = corner + (target - piece.target if s.depthwise else 0)
                    p.b = &self.weights[0] + weight_offset(s, phase, piece.group, target, piece.source)
                    p.channel, p.width = piece.group * s.targets + target, panel_width(s, piece, target)
                    p.b_pitch = whole_vectors(p.width)
                    if not streams:
                        reset_lookahead(&ahead)
                        expect(&ahead, next_weights(s, &self.weights[0], phase, piece, target))
                        spread_over(&ahead, p.rows * p.depth * p.b_pitch // LANES)
                    multiply(&p)
        take_partial_sums(&self.partial_sums, self.epilogue.y, box_region(s, box, piece), number)

    cdef const real* input(self, Box box, Piece piece, real* stage) noexcept nogil:
        return box_input(self, &self.schedule, box, piece, stage)

    cdef void expect_box(self, Lookahead* ahead, Box box) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Py_ssize_t per_position = self.patch.shape[0] // s.block * s.sources * ceil_div(s.targets, LANES)
        expect_outputs(ahead, &self.epilogue, box_region(s, box, find_span(s, 0, 0)))
        expect(ahead, input_range(s, box, &self.x[0]))
        spread_over(ahead, box.images * box.rows * box.cols * per_position)


cdef class ExpandDepthwise(Convolve):
    """A depthwise convolution that computes its input, a 1×1 convolution of x, straight into the stage.

    The input transform's operands are the epilogue of that `expansion`. Each of them may be missing.
    """

    cdef public real[::1] expansion
    cdef public Py_ssize_t[::1] expansion_patch

    cdef const real* input(self, Box box, Piece piece, real* stage) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Cells rows = box_cells(&s.rows, box.row, box.rows), cols = box_cells(&s.cols, box.col, box.cols)
        cdef Box inside = Box(0, box.images, 0, rows.inside, 0, cols.inside)
        cdef Py_ssize_t target, depth = self.expansion_patch.shape[0], line = s.cols.source * depth
        cdef Py_ssize_t* sources = <Py_ssize_t*>(stage + s.stage_size) + 2 * box_capacity(s)
        cdef Py_ssize_t* targets = sources + box.images * rows.count * cols.count
        cdef Epilogue out = as_epilogue(self.transform, stage - piece.target)
        cdef Lookahead ahead
        cdef Product p = Product(
            a=&self.x[0], row_offsets=sources, depth_offsets=&self.expansion_patch[0], b=NULL, b_pitch=0, out=&out,
            target_offsets=targets, channel=0, rows=0, depth=depth, width=0, resumes=False, depthwise=False,
            ahead=&ahead,
        )
        clear_padding(s, box.images, rows, cols, stage)
        list_offsets(sources, inside, source_pixel(s, box.image, rows, cols) * depth, s.rows.source * line, line, depth)
        p.rows = list_offsets(targets, inside, past_padding(s, rows, cols), s.image_pitch, s.row_pitch, s.col_pitch)
        for target from piece.target <= target < piece.end by s.panel:
            p.b, p.channel, p.width = &self.expansion[target * depth], target, panel_width(s, piece, target)
            p.b_pitch = whole_vectors(p.width)
            reset_lookahead(&ahead)
            expect(&ahead, Range(p.b + s.panel * depth, s.panel * depth))
            spread_over(&ahead, p.rows * depth * p.b_pitch // LANES)
            multiply(&p)
        return stage


cdef Py_ssize_t list_phase(
    const ConvSchedule* s, Box box, Phase phase, Py_ssize_t* sources, Py_ssize_t* targets
) noexcept nogil:
    """Lists the positions of the box at which the phase is inside the target map."""
    cdef Py_ssize_t row = box.row * s.rows.spread + phase.row, col = box.col * s.cols.spread + phase.col
    box.rows = min(box.rows, ceil_div(s.rows.target - row, s.rows.spread))
    box.cols = min(box.cols, ceil_div(s.cols.target - col, s.cols.spread))
    list_sources(s, box, sources)
    return list_targets(s, box, row, col, targets)


cdef class AdjointWeights(Kernel):
    """Repacks a convolution's weights for its adjoint `schedule`: channels swap roles, taps go by phase."""

    cdef public real[::1] weights, adjoint
    cdef public Phase[::1] phases
    cdef public Py_ssize_t[::1] tap_order
    cdef public ConvSchedule schedule
    cdef public Py_ssize_t taps, old_panel

    cdef Py_ssize_t tasks(self) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        return s.groups * ceil_div(s.targets, s.panel) * ceil_div(s.sources, self.old_panel)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Py_ssize_t across = ceil_div(s.sources, self.old_panel), down = ceil_div(s.targets, s.panel)
        cdef Py_ssize_t source = task % across * self.old_panel, sources = min(self.old_panel, s.sources - source)
        cdef Py_ssize_t target = task // across % down * s.panel, targets = min(s.panel, s.targets - target)
        cdef Py_ssize_t group = task // (across * down)
        cdef Py_ssize_t old_width = whole_vectors(sources), new_width = whole_vectors(targets)
        cdef Py_ssize_t i, slot, tap
        cdef ConvSchedule forward = s[0]
        cdef Phase phase, whole = all_taps(self.taps)
        cdef real* new

        forward.sources, forward.targets, forward.panel = s.targets, s.sources, self.old_panel
        for i in range(self.phases.shape[0]):
            phase = self.phases[i]
            for slot in range(phase.taps):
                tap = self.tap_order[phase.first_tap + slot]
                new = &self.adjoint[weight_offset(s, phase, group, target, source) + slot * new_width]
                if s.depthwise:
                    memcpy(new, &self.weights[target * self.taps + tap * new_width], new_width * sizeof(real))
                else:
                    transpose(
                        Matrix(
                            &self.weights[weight_offset(&forward, whole, group, source, target) + tap * old_width],
                            self.taps * old_width,
                        ),
                        Matrix(new, phase.taps * new_width),
                        targets,
                        sources,
                    )

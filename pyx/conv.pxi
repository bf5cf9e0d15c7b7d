# The three passes of a convolution, as products on the register tile.
#
# Weights are packed as [group][panel of targets][source][tap][target within the panel], with the
# last panel of a group padded to whole vectors.

cdef struct Phase:
    # The target cells at (row, col) modulo the spread, and the taps that reach them. A convolution
    # has one phase. Its adjoint has one per cell of a stride, and so never multiplies by an inserted zero.
    Py_ssize_t row, col, first_tap, taps


cdef inline Py_ssize_t weight_offset(
    const Sweep* s, Phase phase, Py_ssize_t group, Py_ssize_t target, Py_ssize_t source
) noexcept nogil:
    """Where a source's taps start, in the panel that starts at `target`. Phases follow each other."""
    cdef Py_ssize_t padded = whole_vectors(s.targets), width = min(<Py_ssize_t>PANEL, padded - target)
    return (
        phase.first_tap * s.groups * padded * s.sources
        + ((group * padded + target) * s.sources + source * width) * phase.taps
    )


cdef class Convolve(MapKernel):
    """A convolution or its adjoint. A task computes `span` target channels of one group in one box."""

    cdef public real[::1] x, weights
    cdef public Py_ssize_t[::1] patch  # per phase, the offset of each (source, tap) of a block
    cdef public Phase[::1] phases
    cdef public Sweep sweep
    cdef public Py_ssize_t span

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return count_boxes(&self.sweep, self.now.batch) * self.sweep.groups * ceil_div(self.sweep.targets, self.span)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const Sweep* s = &self.sweep
        cdef Py_ssize_t spans = ceil_div(s.targets, self.span)
        cdef Py_ssize_t first = task % spans * self.span, end = min(first + self.span, s.targets)
        cdef Py_ssize_t group = task // spans % s.groups
        cdef Box box = find_box(s, self.now.batch, task // (spans * s.groups))
        cdef Py_ssize_t* sources = <Py_ssize_t*>scratch
        cdef Py_ssize_t* targets = sources + box_capacity(s)
        cdef real* stage = stage_after(targets + box_capacity(s))
        cdef Epilogue unfinished = plain_store(self.epilogue.y)
        cdef const real* corner
        cdef Product p
        cdef Phase phase
        cdef Py_ssize_t block, source, channels, i, target

        p.row_offsets, p.target_offsets, p.depthwise = sources, targets, s.depthwise
        for block in range(ceil_div(s.sources, s.block)):
            source = block * s.block
            channels = min(s.block, s.sources - source)
            if s.depthwise:
                corner = box_input(s, box, &self.x[first], end - first, stage)
            else:
                corner = box_input(s, box, &self.x[group * s.sources + source], channels, stage)
            p.resumes = block > 0
            p.out = &self.epilogue if source + channels == s.sources else &unfinished
            for i in range(self.phases.shape[0]):
                phase = self.phases[i]
                if block == 0 or self.phases.shape[0] > 1:
                    p.rows = list_phase(s, box, phase, sources, targets)
                p.depth = channels * phase.taps
                p.depth_offsets = &self.patch[0] + phase.first_tap * s.block
                for target from first <= target < end by PANEL:
                    p.a = corner + (target - first if s.depthwise else 0)
                    p.b = &self.weights[0] + weight_offset(s, phase, group, target, source)
                    p.channel = group * s.targets + target
                    p.width = min(<Py_ssize_t>PANEL, end - target)
                    multiply(&p)


cdef Py_ssize_t list_phase(
    const Sweep* s, Box box, Phase phase, Py_ssize_t* sources, Py_ssize_t* targets
) noexcept nogil:
    """Lists the positions of the box at which the phase is inside the target map."""
    cdef Py_ssize_t row = box.row * s.rows.spread + phase.row, col = box.col * s.cols.spread + phase.col
    box.rows = min(box.rows, ceil_div(s.rows.target - row, s.rows.spread))
    box.cols = min(box.cols, ceil_div(s.cols.target - col, s.cols.spread))
    list_sources(s, box, sources)
    return list_targets(s, box, row, col, targets)


cdef class AdjointWeights(Kernel):
    """Repacks a convolution's weights for its adjoint `sweep`: channels swap roles, taps go by phase."""

    cdef public real[::1] weights, adjoint
    cdef public Phase[::1] phases
    cdef public Py_ssize_t[::1] tap_order
    cdef public Sweep sweep
    cdef public Py_ssize_t taps

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return self.sweep.groups * ceil_div(self.sweep.targets, PANEL) * ceil_div(self.sweep.sources, PANEL)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const Sweep* s = &self.sweep
        cdef Py_ssize_t across = ceil_div(s.sources, PANEL), down = ceil_div(s.targets, PANEL)
        cdef Py_ssize_t source = task % across * PANEL, sources = min(<Py_ssize_t>PANEL, s.sources - source)
        cdef Py_ssize_t target = task // across % down * PANEL, targets = min(<Py_ssize_t>PANEL, s.targets - target)
        cdef Py_ssize_t group = task // (across * down)
        cdef Py_ssize_t old_width = whole_vectors(sources), new_width = whole_vectors(targets)
        cdef Py_ssize_t i, slot, tap
        cdef Sweep forward = s[0]
        cdef Phase phase, whole = Phase(0, 0, 0, self.taps)
        cdef real* new

        forward.sources, forward.targets = s.targets, s.sources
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


cdef class WeightGradient(Kernel):
    """Adds patches^T times dy to the packed gradient. A task owns one block of sources in one panel.

    Small weights make too few tasks, so the boxes are split into `parts` as well. Each part then
    writes a gradient of its own, and `AddParts` sums them.
    """

    cdef public real[::1] x, dy, gradient
    cdef public Py_ssize_t[::1] patch
    cdef public Sweep sweep
    cdef public Py_ssize_t taps, parts

    cdef Py_ssize_t tasks(self) noexcept nogil:
        cdef const Sweep* s = &self.sweep
        return self.parts * s.groups * ceil_div(s.sources, s.block) * ceil_div(s.targets, PANEL)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const Sweep* s = &self.sweep
        cdef Py_ssize_t panels = ceil_div(s.targets, PANEL), blocks = ceil_div(s.sources, s.block)
        cdef Py_ssize_t target = task % panels * PANEL, width = min(<Py_ssize_t>PANEL, s.targets - target)
        cdef Py_ssize_t source = task // panels % blocks * s.block, channels = min(s.block, s.sources - source)
        cdef Py_ssize_t group = task // (panels * blocks) % s.groups, part = task // (panels * blocks * s.groups)
        cdef Py_ssize_t boxes = count_boxes(s, self.now.batch), padded = whole_vectors(width)
        cdef Py_ssize_t* pixels = <Py_ssize_t*>scratch
        cdef Py_ssize_t* dy_pixels = pixels + box_capacity(s)
        cdef Py_ssize_t* lines = dy_pixels + box_capacity(s)
        cdef real* panel = stage_after(lines + s.block * self.taps)
        cdef real* stage = panel + box_capacity(s) * padded
        cdef Py_ssize_t start = weight_offset(s, Phase(0, 0, 0, self.taps), group, target, source)
        cdef Epilogue out = plain_store(&self.gradient[part * (self.gradient.shape[0] // self.parts) + start])
        cdef Product p = Product(
            a=NULL, row_offsets=&self.patch[0], depth_offsets=pixels, b=panel, out=&out, target_offsets=lines,
            channel=0, rows=channels * self.taps, depth=0, width=width, resumes=True, depthwise=s.depthwise,
        )
        cdef Py_ssize_t i
        cdef Box box

        for i in range(p.rows):
            lines[i] = i * padded
        if self.parts > 1:
            clear(out.y, p.rows * padded)
        for i in range(part * boxes // self.parts, (part + 1) * boxes // self.parts):
            box = find_box(s, self.now.batch, i)
            if s.depthwise:
                p.a = box_input(s, box, &self.x[target], width, stage)
            else:
                p.a = box_input(s, box, &self.x[group * s.sources + source], channels, stage)
            p.depth = list_phase(s, box, Phase(0, 0, 0, self.taps), pixels, dy_pixels)
            pack_panel(&self.dy[group * s.targets + target], dy_pixels, p.depth, width, panel)
            multiply(&p)


cdef void pack_panel(
    const real* values, const Py_ssize_t* offsets, Py_ssize_t rows, Py_ssize_t width, real* panel
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j from 0 <= j < width by LANES:
            vstore(panel, vload_part(values + offsets[i] + j, width - j))
            panel += LANES

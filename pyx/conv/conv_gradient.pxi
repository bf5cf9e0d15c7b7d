# The gradient of a convolution's weights: patches^T times dy, added to the packed gradient.

cdef class GradientKernel(MapReader):
    """A task owns one piece of the gradient.

    Small weights make too few tasks, so the boxes are split into `parts` as well. Each part then
    writes a gradient of its own, and `AddParts` sums them.
    """

    cdef public real[::1] dy, gradient
    cdef public ConvSchedule schedule
    cdef public Py_ssize_t taps, parts

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return self.parts * count_pieces(&self.schedule)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Py_ssize_t target, part = task // count_pieces(s), boxes = count_boxes(s, self.now.batch)
        cdef Piece piece = find_piece(s, task % count_pieces(s))
        cdef real* gradient = &self.gradient[part * (self.gradient.shape[0] // self.parts)]
        if self.parts > 1:
            for target from piece.target <= target < piece.end by s.panel:
                clear(
                    gradient + weight_offset(s, all_taps(self.taps), piece.group, target, piece.source),
                    piece.sources * self.taps * whole_vectors(panel_width(s, piece, target)),
                )
        self.add_boxes(piece, part * boxes // self.parts, (part + 1) * boxes // self.parts, gradient, scratch)

    cdef void add_boxes(
        self, Piece piece, Py_ssize_t first, Py_ssize_t end, real* gradient, void* scratch
    ) noexcept nogil:
        pass

    cdef void expect_box(self, Lookahead* ahead, Piece piece, Py_ssize_t number, Py_ssize_t end) noexcept nogil:
        """Of x and dy, where the piece reads at least half of each pixel."""
        cdef const ConvSchedule* s = &self.schedule
        reset_lookahead(ahead)
        if number == end:
            return
        cdef Box box = find_box(s, self.now.batch, number)
        cdef Region region = box_region(s, box, piece)
        if region.runs == 1 and 2 * region.channels >= region.width:
            expect(ahead, fitting_range(&self.dy[region.first], region.pixels * region.width))
        if 2 * (region.channels if s.depthwise else piece.sources) >= s.source_channels:
            expect(ahead, input_range(s, box, &self.x[0]))


cdef class WeightGradient(GradientKernel):
    """With `packs`, a box of dy is copied into panels first. Without, it must fill whole vectors."""

    cdef public Py_ssize_t[::1] patch  # starts with the offset of each tap
    cdef public bint packs

    cdef void add_boxes(
        self, Piece piece, Py_ssize_t first, Py_ssize_t end, real* gradient, void* scratch
    ) noexcept nogil:
        cdef const ConvSchedule* s = &self.schedule
        cdef Py_ssize_t padded = whole_vectors(piece.end - piece.target), rows = piece.sources * self.taps
        cdef real* stage = <real*>scratch
        cdef real* panels = stage + s.stage_size
        cdef Py_ssize_t* pixels = <Py_ssize_t*>(panels + self.packs * box_capacity(s) * padded)
        cdef Py_ssize_t* cells = pixels + box_capacity(s)
        cdef Py_ssize_t* lines = cells + rows
        cdef Epilogue out = plain_store(gradient)
        cdef Lookahead ahead
        cdef Product p = Product(
            a=NULL, row_offsets=cells, depth_offsets=pixels, b=NULL, b_pitch=0, out=&out, target_offsets=lines,
            channel=0, rows=rows, depth=0, width=0, resumes=True, depthwise=s.depthwise, ahead=&ahead,
        )
        cdef Py_ssize_t number, target
        cdef const real* corner
        cdef Matrix dy
        cdef Box box

        for number in range(first, end):
            box = find_box(s, self.now.batch, number)
            corner, p.depth = box_input(self, s, box, piece, stage), list_sources(s, box, pixels)
            dy = Matrix(&self.dy[box_region(s, box, piece).first + piece.group * s.targets], s.target_channels)
            if self.packs:
                pack_panels(s, dy, p.depth, piece, panels)
            self.expect_box(&ahead, piece, number + 1, end)
            spread_over(&ahead, rows * p.depth * padded // LANES)
            for target from piece.target <= target < piece.end by s.panel:
                p.a, p.width = corner + (target - piece.target if s.depthwise else 0), panel_width(s, piece, target)
                p.b = panels + (target - piece.target) * p.depth if self.packs else dy.values + target
                p.b_pitch = whole_vectors(p.width) if self.packs else dy.pitch
                out.y = gradient + weight_offset(s, all_taps(self.taps), piece.group, target, piece.source)
                self.list_rows(piece.sources, whole_vectors(p.width), cells, lines)
                multiply(&p)

    cdef void list_rows(
        self, Py_ssize_t sources, Py_ssize_t width, Py_ssize_t* cells, Py_ssize_t* lines
    ) noexcept nogil:
        """Tap by tap, so that a tile's rows share a cache line of the input."""
        cdef Py_ssize_t tap, source, offset, taps = self.taps
        for tap in range(taps):
            offset = self.patch[tap]
            for source in range(sources):
                cells[tap * sources + source] = offset + source
                lines[tap * sources + source] = (source * taps + tap) * width


cdef void pack_panels(const ConvSchedule* s, Matrix dy, Py_ssize_t rows, Piece piece, real* panels) noexcept nogil:
    """Pixel by pixel, so that dy is read in one stream."""
    cdef Py_ssize_t i, target, j, width
    cdef real* line
    for i in range(rows):
        for target from piece.target <= target < piece.end by s.panel:
            width = panel_width(s, piece, target)
            line = panels + (target - piece.target) * rows + i * whole_vectors(width)
            for j from 0 <= j < width by LANES:
                vstore(line + j, vload_part(dy.values + i * dy.pitch + target + j, width - j))

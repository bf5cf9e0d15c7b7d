# The explicit im2col matrix: a map with a channel for each (input channel, tap).
# These two read and write `y` directly, so nothing may be fused into them.

cdef class Unfold(Gather):
    """im2col. Taps that fall into the padding are zero."""

    cdef void gather(self, Line line) noexcept nogil:
        cdef Py_ssize_t col, c, r, k, channels = self.source_channels, taps = line.channels // channels
        cdef const real* pixel
        cdef real* patch
        for col in range(line.first_col, line.end_col):
            patch = &self.y[line.target + col * line.channels]
            clear(patch, line.channels)
            for r in range(line.row_count):
                for k in range(line.col_starts[col], line.col_starts[col + 1]):
                    pixel = &self.x[tapped(&line, r, k, channels)]
                    for c in range(channels):
                        patch[c * taps + tap_number(&line, r, k)] = pixel[c]


cdef class Fold(Gather):
    """col2im, the adjoint of `Unfold`, along reversed taps."""

    cdef void gather(self, Line line) noexcept nogil:
        cdef Py_ssize_t col, c, r, k, taps = self.source_channels // line.channels
        cdef const real* patch
        cdef real* pixel
        for col in range(line.first_col, line.end_col):
            pixel = &self.y[line.target + col * line.channels]
            clear(pixel, line.channels)
            for r in range(line.row_count):
                for k in range(line.col_starts[col], line.col_starts[col + 1]):
                    patch = &self.x[tapped(&line, r, k, self.source_channels) + tap_number(&line, r, k)]
                    for c in range(line.channels):
                        pixel[c] += patch[c * taps]


cdef class KeepLastImage(Kernel):
    """Copies the last image of the batch to y, which holds just one."""

    cdef public real[::1] x, y

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return self.now.batch > 0

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        memcpy(&self.y[0], &self.x[(self.now.batch - 1) * self.y.shape[0]], self.y.shape[0] * sizeof(real))

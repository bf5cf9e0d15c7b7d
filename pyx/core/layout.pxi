# Moving values without changing them: transposes and channel ranges.

from libc.string cimport memcpy

cdef enum:
    STRIP = 4  # rows that share one trip through the operands and branches of an input transform or an epilogue


cdef struct Matrix:
    real* values
    Py_ssize_t pitch  # from one row to the next


cdef inline void transpose_square(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """Up to LANES by LANES values. Interleaving the two halves log2(LANES) times transposes them."""
    cdef vec lines[LANES]
    cdef vec zipped[LANES]
    cdef Py_ssize_t i, span = 1
    for i in range(LANES):
        lines[i] = vload_part(source.values + i * source.pitch, cols) if i < rows else vzero()
    while span < LANES:
        for i in range(LANES // 2):
            zipped[2 * i] = vzip_low(lines[i], lines[i + LANES // 2])
            zipped[2 * i + 1] = vzip_high(lines[i], lines[i + LANES // 2])
        for i in range(LANES):
            lines[i] = zipped[i]
        span *= 2
    for i in range(LANES):
        if i < cols:
            vstore_part(target.values + i * target.pitch, lines[i], rows)


cdef void transpose(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """target[j, i] = source[i, j], for i < rows and j < cols."""
    cdef Py_ssize_t i, j
    for i from 0 <= i < rows by LANES:
        for j from 0 <= j < cols by LANES:
            transpose_square(
                Matrix(source.values + i * source.pitch + j, source.pitch),
                Matrix(target.values + j * target.pitch + i, target.pitch),
                rows - i,
                cols - j,
            )


cdef inline void copy_rows(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef Py_ssize_t i, j
    if source.pitch == cols and target.pitch == cols:
        memcpy(target.values, source.values, rows * cols * sizeof(real))
        return
    for i in range(rows):
        for j from 0 <= j < cols by LANES:
            vstore_part(target.values + j, vload_part(source.values + j, cols - j), cols - j)
        source.values += source.pitch
        target.values += target.pitch


cdef inline void clear(real* values, Py_ssize_t count) noexcept nogil:
    if count > 0:
        memset(values, 0, count * sizeof(real))


cdef class Relayout(RowKernel):
    """Channels-first to channels-last, or back."""

    cdef public real[::1] x, y
    cdef public bint to_channels_last

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t pixel, count, in_planes
        cdef Matrix planes, pixels
        while first < end:
            pixel = first % self.rows
            count = min(end - first, self.rows - pixel)
            in_planes = (first - pixel) * self.width + pixel
            if self.to_channels_last:
                planes, pixels = Matrix(&self.x[in_planes], self.rows), Matrix(&self.y[first * self.width], self.width)
                transpose(planes, pixels, self.width, count)
            else:
                pixels, planes = Matrix(&self.x[first * self.width], self.width), Matrix(&self.y[in_planes], self.rows)
                transpose(pixels, planes, count, self.width)
            first += count


cdef class CopyChannels(RowKernel):
    """`width` channels, from channel `x_first` of x to channel `y_first` of y."""

    cdef public real[::1] x, y
    cdef public Py_ssize_t x_channels, x_first, y_channels, y_first

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        copy_rows(
            Matrix(&self.x[first * self.x_channels + self.x_first], self.x_channels),
            Matrix(&self.y[first * self.y_channels + self.y_first], self.y_channels),
            end - first,
            self.width,
        )

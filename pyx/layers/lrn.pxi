# Local response normalisation across channels: y = x * base^-beta, base = k + alpha * mean(x^2 nearby).

cdef class LRN(RowKernel):
    """y, or with `dy` given, the gradient. Scratch holds three rows of width + size + LANES values."""

    cdef public real[::1] x, y, dy
    cdef public Py_ssize_t size
    cdef public real alpha, beta, k

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t row, c, lanes, width = self.width, length = width + self.size + LANES
        cdef real* squares = <real*>scratch  # between zeros, so that every window is whole
        cdef real* shares = squares + length  # likewise; backward, a window is the mirror image
        cdef real* direct = shares + length
        cdef real weight = self.alpha / self.size, pull = 2 * weight * self.beta
        cdef vec x, base, factor
        clear(squares, 2 * length)
        for row in range(first, end):
            for c from 0 <= c < width by LANES:
                x = vload_part(&self.x[row * width + c], width - c)
                vstore(squares + self.size // 2 + c, x * x)
            for c from 0 <= c < width by LANES:
                lanes = width - c
                x = vload_part(&self.x[row * width + c], lanes)
                base = window_sum(squares + c, self.size) * weight + self.k
                factor = vexp(-vlog(base) * self.beta)
                if self.dy is None:
                    vstore_part(&self.y[row * width + c], x * factor, lanes)
                else:
                    factor *= vload_part(&self.dy[row * width + c], lanes)
                    vstore(direct + c, factor)
                    vstore_part(shares + (self.size - 1) // 2 + c, factor * x / base, lanes)
            if self.dy is not None:
                for c from 0 <= c < width by LANES:
                    x = vload_part(&self.x[row * width + c], width - c)
                    factor = vload(direct + c) - x * window_sum(shares + c, self.size) * pull
                    vstore_part(&self.y[row * width + c], factor, width - c)


cdef inline vec window_sum(const real* values, Py_ssize_t size) noexcept nogil:
    cdef vec total = vzero()
    cdef Py_ssize_t i
    for i in range(size):
        total += vload(values + i)
    return total

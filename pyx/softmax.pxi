# Softmax over the channels of each pixel.

cdef inline vec load_logits(const real* x, Py_ssize_t lanes) noexcept nogil:
    """Lanes past the end hold minus infinity, which has no share in a softmax."""
    return vselect(vfirst(lanes), vload_part(x, lanes), vsplat(-INFINITY))


cdef inline real largest(const real* x, Py_ssize_t count) noexcept nogil:
    cdef vec best = vsplat(-INFINITY)
    cdef Py_ssize_t c
    for c from 0 <= c < count by LANES:
        best = vmax(best, load_logits(x + c, count - c))
    return vlargest(best)


cdef inline real exponentiate(const real* x, real peak, Py_ssize_t count, real* powers) noexcept nogil:
    """Writes whole vectors of exp(x - peak), and returns their sum."""
    cdef vec power, total = vzero()
    cdef Py_ssize_t c
    for c from 0 <= c < count by LANES:
        power = vexp(load_logits(x + c, count - c) - peak)
        vstore(powers + c, power)
        total += power
    return vsum(total)


cdef inline real dot(const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    cdef vec total = vzero()
    cdef Py_ssize_t c
    for c from 0 <= c < count by LANES:
        total += vload_part(a + c, count - c) * vload_part(b + c, count - c)
    return vsum(total)


cdef class Softmax(RowKernel):
    """Scratch holds one row, in whole vectors."""

    cdef public real[::1] x, y

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t row, c, width = self.width
        cdef real* powers = <real*>scratch
        cdef const real* x
        cdef real total
        for row in range(first, end):
            x = &self.x[row * width]
            total = exponentiate(x, largest(x, width), width, powers)
            for c from 0 <= c < width by LANES:
                vstore_part(&self.y[row * width + c], vload(powers + c) / vsplat(total), width - c)


cdef class SoftmaxGradient(RowKernel):
    cdef public real[::1] shares, dy, y

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t row, c, width = self.width
        cdef const real* shares
        cdef const real* dy
        cdef real mean
        cdef vec dx
        for row in range(first, end):
            shares, dy = &self.shares[row * width], &self.dy[row * width]
            mean = dot(shares, dy, width)
            for c from 0 <= c < width by LANES:
                dx = vload_part(shares + c, width - c) * (vload_part(dy + c, width - c) - mean)
                vstore_part(&self.y[row * width + c], dx, width - c)

# The activations that are not a clamp. Each is a function and its slope, both of the input.

cpdef enum Curve:
    LEAKY_RELU
    SIGMOID
    TANH
    SILU
    HARD_SIGMOID
    HARD_SWISH
    CLIP


cdef inline vec sigmoid(vec x) noexcept nogil:
    return vsplat(1) / (vexp(-x) + vsplat(1))


cdef inline vec hyperbolic_tangent(vec x) noexcept nogil:
    # Near zero the closed form cancels, and the series is exact to rounding.
    cdef vec x2 = x * x
    cdef vec series = x + x * x2 * (vsplat(-1.0 / 3) + x2 * (vsplat(2.0 / 15) + x2 * vsplat(-17.0 / 315)))
    return vselect(vless(x2, vsplat(1e-3)), series, vsplat(2) * sigmoid(x + x) - vsplat(1))


cdef inline vec hard_sigmoid(vec x) noexcept nogil:
    return vmin(vmax(x + vsplat(3), vzero()), vsplat(6)) / vsplat(6)


cdef class Activate(RowKernel):
    """y = curve(x), or with `dy` given, y = dy * curve'(x)."""

    cdef public real[::1] x, y, dy
    cdef public Curve curve
    cdef public real slope, low, high

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t i, stop = end * self.width
        cdef vec x
        for i from first * self.width <= i < stop by LANES:
            x = vload_part(&self.x[i], stop - i)
            if self.dy is None:
                vstore_part(&self.y[i], activate(self, x), stop - i)
            else:
                vstore_part(&self.y[i], pass_back(self, x, vload_part(&self.dy[i], stop - i)), stop - i)


cdef inline vec activate(Activate kernel, vec x) noexcept nogil:
    if kernel.curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), x, x * kernel.slope)
    if kernel.curve == SIGMOID:
        return sigmoid(x)
    if kernel.curve == TANH:
        return hyperbolic_tangent(x)
    if kernel.curve == SILU:
        return x * sigmoid(x)
    if kernel.curve == HARD_SIGMOID:
        return hard_sigmoid(x)
    if kernel.curve == HARD_SWISH:
        return x * hard_sigmoid(x)
    return vmin(vmax(x, vsplat(kernel.low)), vsplat(kernel.high))


cdef inline vec pass_back(Activate kernel, vec x, vec dy) noexcept nogil:
    cdef vec y, one = vsplat(1), three = vsplat(3)
    if kernel.curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), dy, dy * kernel.slope)
    if kernel.curve == SIGMOID:
        y = sigmoid(x)
        return dy * y * (one - y)
    if kernel.curve == TANH:
        y = hyperbolic_tangent(x)
        return dy * (one - y * y)
    if kernel.curve == SILU:
        y = sigmoid(x)
        return dy * y * (one + x * (one - y))
    if kernel.curve == HARD_SIGMOID:
        return vselect(vless(-three, x) & vless(x, three), dy / vsplat(6), vzero())
    if kernel.curve == HARD_SWISH:
        return vselect(vat_most(x, -three), vzero(), vselect(vat_most(three, x), dy, dy * (x / three + vsplat(0.5))))
    return vselect(vat_most(vsplat(kernel.low), x) & vat_most(x, vsplat(kernel.high)), dy, vzero())

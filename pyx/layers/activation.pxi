# The activations that are not a clamp. Each is a function and its slope, both of the input.

cdef public enum Curve:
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


cdef public struct Activate:
    # y = curve(x), or with `dy` given, y = dy * curve'(x).
    const real* x
    const real* dy  # optional
    real* y
    Rows rows
    Curve curve
    real slope, low, high


cdef public Py_ssize_t Activate_tasks(const Activate* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Activate_run(const Activate* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.rows.width
    cdef vec x
    for i from chunk.first * k.rows.width <= i < stop by LANES:
        x = vload_part(k.x + i, stop - i)
        if k.dy:
            vstore_part(k.y + i, pass_back(k, x, vload_part(k.dy + i, stop - i)), stop - i)
        else:
            vstore_part(k.y + i, activate(k, x), stop - i)


cdef inline vec activate(const Activate* k, vec x) noexcept nogil:
    if k.curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), x, x * k.slope)
    if k.curve == SIGMOID:
        return sigmoid(x)
    if k.curve == TANH:
        return hyperbolic_tangent(x)
    if k.curve == SILU:
        return x * sigmoid(x)
    if k.curve == HARD_SIGMOID:
        return hard_sigmoid(x)
    if k.curve == HARD_SWISH:
        return x * hard_sigmoid(x)
    return vmin(vmax(x, vsplat(k.low)), vsplat(k.high))


cdef inline vec pass_back(const Activate* k, vec x, vec dy) noexcept nogil:
    cdef vec y, one = vsplat(1), three = vsplat(3)
    if k.curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), dy, dy * k.slope)
    if k.curve == SIGMOID:
        y = sigmoid(x)
        return dy * y * (one - y)
    if k.curve == TANH:
        y = hyperbolic_tangent(x)
        return dy * (one - y * y)
    if k.curve == SILU:
        y = sigmoid(x)
        return dy * y * (one + x * (one - y))
    if k.curve == HARD_SIGMOID:
        return vselect(vless(-three, x) & vless(x, three), dy / vsplat(6), vzero())
    if k.curve == HARD_SWISH:
        return vselect(vat_most(x, -three), vzero(), vselect(vat_most(three, x), dy, dy * (x / three + vsplat(0.5))))
    return vselect(vat_most(vsplat(k.low), x) & vat_most(x, vsplat(k.high)), dy, vzero())

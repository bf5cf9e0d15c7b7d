# Applies a curve to a map, or its slope to a delta. Both are functions of the input.

cdef inline vec pass_back(Curve curve, Activation a, vec x, vec dy) noexcept nogil:
    cdef vec y, one = vsplat(1), three = vsplat(3)
    if curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), dy, dy * a.slope)
    if curve == SIGMOID:
        y = sigmoid(x)
        return dy * y * (one - y)
    if curve == TANH:
        y = hyperbolic_tangent(x)
        return dy * (one - y * y)
    if curve == SILU:
        y = sigmoid(x)
        return dy * y * (one + x * (one - y))
    if curve == HARD_SIGMOID:
        return vselect(vless(-three, x) & vless(x, three), dy / vsplat(6), vzero())
    if curve == HARD_SWISH:
        return vselect(vat_most(x, -three), vzero(), vselect(vat_most(three, x), dy, dy * (x / three + vsplat(0.5))))
    if curve == GELU:
        return dy * (normal_share(x) + x * vexp(x * x * vsplat(-0.5)) * vsplat(M_2_SQRTPI * M_SQRT1_2 / 2))
    if curve == GELU_BY_TANH:
        y, x = estimated_share(x), vmin(vmax(x, vsplat(-1e3)), vsplat(1e3))
        return dy * y * (one + (one - y) * x * vsplat(M_2_SQRTPI * M_SQRT2) * (one + x * x * vsplat(3 * 0.044715)))
    if curve == ELU:
        return vselect(vless(vzero(), x), dy, dy * vexp(x) * a.slope)
    if curve == MISH:
        y = mish_gate(x)
        return dy * (y + x * sigmoid(x) * (one - y * y))
    if curve == SOFTPLUS:
        return vselect(vless(vsplat(a.high), x * a.slope), dy, dy * sigmoid(x * a.slope))
    if curve == ABSOLUTE:
        return vselect(vless(vzero(), x), dy, vselect(vless(x, vzero()), -dy, vzero()))
    if curve == EXPONENTIAL:
        return dy * activate(EXPONENTIAL, a, x)
    if curve == LOGARITHM:
        return dy / x
    if curve == POWER:
        return dy * raised(x, <double>a.slope - 1) * vsplat(a.slope) if a.slope else vzero()
    if curve == ERROR_FUNCTION:
        return dy * vexp(-x * x) * vsplat(M_2_SQRTPI)
    if curve == SINE:
        return dy * vcos(x)
    if curve == COSINE:
        return -dy * vsin(x)
    return vselect(vat_most(vsplat(a.low), x) & vat_most(x, vsplat(a.high)), dy, vzero())


cdef inline void follow_curve(
    Curve curve, Activation a, Matrix x, stored* y, const stored* dy, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t row, i, stop, lead = lead_of(x, cols)
    cdef vec delta
    for row in range(rows):
        stop = row * x.pitch + cols
        if dy:
            for i from row * x.pitch <= i < stop by LANES:
                delta = stream_load(dy + i, stop - i, lead)
                delta = pass_back(curve, a, stream_load(x.values + i, stop - i, lead), delta)
                mstore(y + i, delta, stop - i)
        else:
            for i from row * x.pitch <= i < stop by LANES:
                prefetch_near(bytes_at(y + i + lead))
                mstore(y + i, activate(curve, a, stream_load(x.values + i, stop - i, lead)), stop - i)


cdef void rectify_rows(
    const Activation* a, Matrix x, stored* y, Py_ssize_t channel, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t row, c
    cdef vec value, slopes = vsplat(a.slopes[0])
    for row in range(rows):
        for c from 0 <= c < cols by LANES:
            if a.per_channel:
                slopes = vload_part(a.slopes + channel + c, cols - c)
            value = mload(x.values + row * x.pitch + c, cols - c)
            mstore(y + row * x.pitch + c, vselect(vless(vzero(), value), value, value * slopes), cols - c)


cdef void activate_rows(
    const Activation* a, Matrix x, stored* y, const stored* dy, Py_ssize_t channel, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    """y = curve(x), or with `dy` given, y = dy * curve'(x). The curves of whole networks get loops of their own."""
    if cols == x.pitch and not a.per_channel:
        rows, cols = 1, rows * cols
    if a.slopes:
        rectify_rows(a, x, y, channel, rows, cols)
    elif a.curve == SILU:
        follow_curve(SILU, a[0], x, y, dy, rows, cols)
    elif a.curve == HARD_SWISH:
        follow_curve(HARD_SWISH, a[0], x, y, dy, rows, cols)
    elif a.curve == GELU:
        follow_curve(GELU, a[0], x, y, dy, rows, cols)
    elif a.curve == LEAKY_RELU:
        follow_curve(LEAKY_RELU, a[0], x, y, dy, rows, cols)
    else:
        follow_curve(a.curve, a[0], x, y, dy, rows, cols)


cdef public struct Activate:
    const stored* x
    const stored* slope_at  # optional: with it, x is a delta, and takes the curve's slope at that map
    stored* y
    Rows rows
    Activation activation


cdef public Py_ssize_t Activate_tasks(const Activate* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Activate_run(const Activate* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t width = k.rows.width, first = chunk.first * width
    cdef Matrix x = read_only((k.slope_at if k.slope_at else k.x) + first, width)
    activate_rows(&k.activation, x, k.y + first, k.x + first if k.slope_at else NULL, 0, chunk.end - chunk.first, width)

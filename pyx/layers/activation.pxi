# The activations that are not a clamp. Each is a function and its slope, both of the input.

cdef public enum Curve:
    NO_CURVE
    LEAKY_RELU  # with that `slope` below zero
    SIGMOID
    TANH
    SILU
    HARD_SIGMOID
    HARD_SWISH
    CLIP  # from `low` to `high`
    GELU
    GELU_BY_TANH
    ELU  # whose alpha is `slope`
    MISH
    SOFTPLUS  # whose beta is `slope`, and whose threshold is `high`
    ABSOLUTE
    EXPONENTIAL
    LOGARITHM
    POWER  # whose exponent is `slope`
    ERROR_FUNCTION
    SINE
    COSINE


cdef public struct Activation:
    Curve curve
    real slope, low, high
    const real* slopes  # optional, for LEAKY_RELU: one in place of `slope`, or one `per_channel`
    bint per_channel


cdef inline vec sigmoid(vec x) noexcept nogil:
    return vsplat(1) / (vexp(-x) + vsplat(1))


cdef inline vec hyperbolic_tangent(vec x) noexcept nogil:
    # Near zero the closed form cancels, and the series is exact to rounding. So it is for the next two.
    cdef vec x2 = x * x
    cdef vec series = x + x * x2 * (vsplat(-1.0 / 3) + x2 * (vsplat(2.0 / 15) + x2 * vsplat(-17.0 / 315)))
    return vselect(vless(x2, vsplat(1e-3)), series, vsplat(2) * sigmoid(x + x) - vsplat(1))


cdef inline vec error_function(vec x) noexcept nogil:
    cdef vec x2 = x * x, closed = vsplat(1) - verfc(vabs(x))
    cdef vec series = vsplat(1.0 / 10) + x2 * (vsplat(-1.0 / 42) + x2 * vsplat(1.0 / 216))
    series = (x + x * x2 * (vsplat(-1.0 / 3) + x2 * series)) * vsplat(M_2_SQRTPI)
    closed = vselect(vless(x, vzero()), -closed, closed)
    return vselect(vless(x2, vsplat(0.1 if sizeof(real) == 4 else 1e-3)), series, closed)


cdef inline vec exp_minus_one(vec x) noexcept nogil:
    cdef vec series = vsplat(1.0 / 6) + x * (vsplat(1.0 / 24) + x * vsplat(1.0 / 120))
    series = x + x * x * (vsplat(0.5) + x * series)
    return vselect(vless(vabs(x), vsplat(0.1 if sizeof(real) == 4 else 1e-3)), series, vexp(x) - vsplat(1))


cdef inline vec log_one_plus(vec x) noexcept nogil:
    """Adds back what a small x loses in the sum."""
    cdef vec rounded = x + vsplat(1)
    return vlog(rounded) + (x - (rounded - vsplat(1))) / rounded


cdef inline vec logarithm(vec x) noexcept nogil:
    return vselect(vless(vzero(), x), vlog(vabs(x)), vselect(vequal(x, vzero()), vsplat(-INFINITY), vsplat(NAN)))


cdef inline vec hard_sigmoid(vec x) noexcept nogil:
    return vmin(vmax(x + vsplat(3), vzero()), vsplat(6)) / vsplat(6)


cdef inline vec normal_share(vec x) noexcept nogil:
    """Of the standard normal distribution, below x."""
    cdef vec tail = verfc(vabs(x) * vsplat(M_SQRT1_2)) * vsplat(0.5)
    return vselect(vless(x, vzero()), tail, vsplat(1) - tail)


cdef inline vec estimated_share(vec x) noexcept nogil:
    """(1 + tanh(z)) / 2 is sigmoid(2z)."""
    return sigmoid(x * vsplat(M_2_SQRTPI * M_SQRT2) * (vsplat(1) + x * x * vsplat(0.044715)))


cdef inline vec mish_gate(vec x) noexcept nogil:
    """tanh(softplus(x)), with one exponential."""
    cdef vec power = vexp(vmin(x, vsplat(30)))
    cdef vec above = power * (power + vsplat(2))
    return above / (above + vsplat(2))


cdef vec raised(vec x, double exponent) noexcept nogil:
    """Whole exponents and their halves need no logarithm."""
    cdef vec result = vsplat(1)
    if not -16 <= exponent <= 16 or 2 * exponent != <int>(2 * exponent):
        return vpow(x, vsplat(exponent))
    cdef int halves = <int>(2 * exponent if exponent > 0 else -2 * exponent)
    if halves % 2:
        result = vsqrt(x)
    while halves > 1:
        halves //= 2
        if halves % 2:
            result *= x
        x *= x
    return vsplat(1) / result if exponent < 0 else result


cdef inline vec activate(Curve curve, Activation a, vec x) noexcept nogil:
    cdef vec z, soft
    if curve == LEAKY_RELU:
        return vselect(vless(vzero(), x), x, x * a.slope)
    if curve == SIGMOID:
        return sigmoid(x)
    if curve == TANH:
        return hyperbolic_tangent(x)
    if curve == SILU:
        return x * sigmoid(x)
    if curve == HARD_SIGMOID:
        return hard_sigmoid(x)
    if curve == HARD_SWISH:
        return x * hard_sigmoid(x)
    if curve == GELU:
        return x * normal_share(x)
    if curve == GELU_BY_TANH:
        return x * estimated_share(x)
    if curve == ELU:
        return vselect(vless(vzero(), x), x, exp_minus_one(x) * a.slope)
    if curve == MISH:
        return x * mish_gate(x)
    if curve == SOFTPLUS:
        z = x * a.slope
        soft = vmax(z, vzero()) + log_one_plus(vexp(-vabs(z)))
        return vselect(vless(vsplat(a.high), z), x, soft / vsplat(a.slope))
    if curve == ABSOLUTE:
        return vabs(x)
    if curve == EXPONENTIAL:
        z = vexp(x * vsplat(0.5))  # its square reaches the very end of the range
        return vselect(vless(x, vsplat(88)), vexp(x), z * z)
    if curve == LOGARITHM:
        return logarithm(x)
    if curve == POWER:
        return raised(x, a.slope)
    if curve == ERROR_FUNCTION:
        return error_function(x)
    if curve == SINE:
        return vsin(x)
    if curve == COSINE:
        return vcos(x)
    return vmin(vmax(x, vsplat(a.low)), vsplat(a.high))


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
    Curve curve, Activation a, Matrix x, real* y, const real* dy, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t row, i, stop
    cdef vec delta
    for row in range(rows):
        stop = row * x.pitch + cols
        if dy:
            for i from row * x.pitch <= i < stop by LANES:
                delta = pass_back(curve, a, vload_part(x.values + i, stop - i), vload_part(dy + i, stop - i))
                vstore_part(y + i, delta, stop - i)
        else:
            for i from row * x.pitch <= i < stop by LANES:
                vstore_part(y + i, activate(curve, a, vload_part(x.values + i, stop - i)), stop - i)


cdef void rectify_rows(
    const Activation* a, Matrix x, real* y, Py_ssize_t channel, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t row, c
    cdef vec value, slopes = vsplat(a.slopes[0])
    for row in range(rows):
        for c from 0 <= c < cols by LANES:
            if a.per_channel:
                slopes = vload_part(a.slopes + channel + c, cols - c)
            value = vload_part(x.values + row * x.pitch + c, cols - c)
            vstore_part(y + row * x.pitch + c, vselect(vless(vzero(), value), value, value * slopes), cols - c)


cdef void activate_rows(
    const Activation* a, Matrix x, real* y, const real* dy, Py_ssize_t channel, Py_ssize_t rows, Py_ssize_t cols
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
    const real* x
    const real* dy  # optional: with it, y is the delta of x
    real* y
    Rows rows
    Activation activation


cdef public Py_ssize_t Activate_tasks(const Activate* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Activate_run(const Activate* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t width = k.rows.width, first = chunk.first * width
    cdef const real* dy = k.dy + first if k.dy else NULL
    activate_rows(&k.activation, read_only(k.x + first, width), k.y + first, dy, 0, chunk.end - chunk.first, width)

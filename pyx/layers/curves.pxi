# The activations that are not a clamp, as functions of a vector.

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

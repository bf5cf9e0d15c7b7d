# Winograd's minimal filtering: a correlation is a product of polynomials, taken point by point.
#
# With 4 points (0, 1, -1, infinity), a 3-tap filter gives 2 outputs. With 6 (0, a, -a, b, -b, infinity),
# it gives 4, and a 5-tap filter gives 2. In two dimensions, each transform runs down and then across.

cdef enum:
    MOST_POINTS = 6

cdef enum Transform:
    SPLIT  # the cells of a patch to the points
    EVALUATE  # a tile of deltas to the points
    COMBINE  # its transpose: the points to a tile of outputs
    EVALUATE_TAPS  # a filter to the points
    COMBINE_TAPS  # its transpose: the points to a filter's gradient


cdef struct Grid:
    # Vectors in rows and columns.
    real* values
    Py_ssize_t row_pitch, col_pitch


cdef inline double node(Py_ssize_t pair, Py_ssize_t points) noexcept nogil:
    """a, or b. These round several times less than the usual 1 and 2."""
    return 1.0 if points == 4 else 1.5 if pair else 0.625


cdef inline vec node_power(Py_ssize_t pair, Py_ssize_t points, Py_ssize_t exponent) noexcept nogil:
    cdef double power = 1
    for _ in range(exponent):
        power *= node(pair, points)
    return vsplat(power)


cdef inline void split(const vec* cells, vec* out, Py_ssize_t points) noexcept nogil:
    """Each point's row holds the coefficients of the polynomial that is zero at all the other points."""
    cdef Py_ssize_t pair
    cdef vec even, odd, a2 = node_power(0, points, 2), b2 = node_power(1, points, 2)
    if points == 4:
        out[0], out[1], out[2], out[3] = cells[2] - cells[0], cells[2] + cells[1], cells[2] - cells[1], cells[3] - cells[1]
        return
    out[0] = cells[4] - (a2 + b2) * cells[2] + a2 * b2 * cells[0]
    out[5] = cells[5] - (a2 + b2) * cells[3] + a2 * b2 * cells[1]
    for pair in range(2):
        even = cells[4] - node_power(1 - pair, points, 2) * cells[2]
        odd = cells[3] - node_power(1 - pair, points, 2) * cells[1]
        out[2 * pair + 1] = even + node_power(pair, points, 1) * odd
        out[2 * pair + 2] = even - node_power(pair, points, 1) * odd


cdef inline void evaluate(const vec* terms, vec* out, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    """The values of the polynomial with `count` coefficients."""
    cdef Py_ssize_t pair, i
    cdef vec halves[2]
    out[0], out[points - 1] = terms[0], terms[count - 1]
    for pair in range(points // 2 - 1):
        halves[0], halves[1] = terms[0], terms[1]
        for i in range(2, count):
            halves[i % 2] += node_power(pair, points, i - i % 2) * terms[i]
        out[2 * pair + 1] = halves[0] + node_power(pair, points, 1) * halves[1]
        out[2 * pair + 2] = halves[0] - node_power(pair, points, 1) * halves[1]


cdef inline void combine(const vec* values, vec* out, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    cdef Py_ssize_t pair, i
    cdef vec halves[2]
    for pair in range(points // 2 - 1):
        halves[0], halves[1] = values[2 * pair + 1] + values[2 * pair + 2], values[2 * pair + 1] - values[2 * pair + 2]
        for i in range(count):
            if pair:
                out[i] += node_power(pair, points, i) * halves[i % 2]
            else:
                out[i] = node_power(pair, points, i) * halves[i % 2]
    out[0] += values[0]
    out[count - 1] += values[points - 1]


cdef inline void weigh_points(vec* values, Py_ssize_t points) noexcept nogil:
    """Divides each by the product of its point's distances to the others, which `split` leaves out."""
    cdef double a2 = node(0, points) * node(0, points), b2 = node(1, points) * node(1, points)
    cdef Py_ssize_t i
    if points == 4:
        values[0], values[1], values[2] = -values[0], values[1] * vsplat(0.5), values[2] * vsplat(0.5)
        return
    values[0] *= vsplat(1 / (a2 * b2))
    for i in range(1, 3):
        values[i] *= vsplat(0.5 / (a2 * (a2 - b2)))
        values[i + 2] *= vsplat(0.5 / (b2 * (b2 - a2)))


cdef inline void transform_line(Transform kind, vec* line, vec* out, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    if kind == SPLIT:
        split(line, out, points)
    elif kind == EVALUATE or kind == EVALUATE_TAPS:
        evaluate(line, out, count, points)
        if kind == EVALUATE_TAPS:
            weigh_points(out, points)
    else:
        if kind == COMBINE_TAPS:
            weigh_points(line, points)
        combine(line, out, count, points)


cdef inline void transform(Transform kind, Grid source, Grid target, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    """Between `count` by `count` vectors and `points` by `points`. All but the grids are constants."""
    cdef bint combines = kind == COMBINE or kind == COMBINE_TAPS
    cdef Py_ssize_t i, j, before = points if combines else count, after = count if combines else points
    cdef vec line[MOST_POINTS]
    cdef vec out[MOST_POINTS]
    cdef vec halfway[MOST_POINTS][MOST_POINTS]
    cdef bint local_source = kind == EVALUATE, local_target = combines
    cdef real* at
    for i in range(before):
        at = source.values
        for j in range(before):
            line[j] = vload(at)
            at = walk(at, source.col_pitch, local_source)
        source.values = walk(source.values, source.row_pitch, local_source)
        transform_line(kind, line, halfway[i], count, points)
    for j in range(after):
        for i in range(before):
            line[i] = halfway[i][j]
        transform_line(kind, line, out, count, points)
        at = target.values
        for i in range(after):
            vstore(at, out[i])
            if not local_target:
                prefetch_near(at + PANEL)  # scattered stores would wait for their cache lines one by one
            at = walk(at, target.row_pitch, local_target)
        target.values = walk(target.values, target.col_pitch, local_target)


cdef inline real* walk(real* at, Py_ssize_t pitch, bint local) noexcept nogil:
    """A grid that is `local` to the caller stays in registers only if the compiler sees its addresses."""
    return at + pitch if local else stepped(at, pitch)

# Winograd's minimal filtering: a correlation is a product of polynomials, taken point by point.
#
# The points are 0, some pairs of a node and its negative, and infinity. With n of them, a filter of
# r taps gives n - r + 1 outputs. In two dimensions, each transform runs across and then down.

cdef enum:
    MOST_POINTS = 8

cdef enum Transform:
    SPLIT  # the cells of a patch to the points
    SPLIT_TO_PAIRS  # the same, rounded to bfloat16
    EVALUATE  # a tile of deltas to the points
    COMBINE  # its transpose: the points to a tile of outputs
    EVALUATE_TAPS  # a filter to the points
    COMBINE_TAPS  # its transpose: the points to a filter's gradient


cdef struct Grid:
    # Vectors in rows and columns.
    real* values
    Py_ssize_t row_pitch, col_pitch


cdef inline double node(Py_ssize_t pair, Py_ssize_t points) noexcept nogil:
    """Zero past the last pair. With six points, these round several times less than the usual 1 and 2."""
    if points == 6:
        return 0.625 if pair == 0 else 1.5 if pair == 1 else 0.0
    return 1.0 if pair == 0 else 0.0 if points == 4 else 0.5 if pair == 1 else 2.0


cdef inline double node_power(Py_ssize_t pair, Py_ssize_t points, Py_ssize_t exponent) noexcept nogil:
    cdef double n = node(pair, points)
    return (n if exponent & 1 else 1.0) * (n * n if exponent & 2 else 1.0) * (n * n * n * n if exponent & 4 else 1.0)


cdef inline double coefficient(Py_ssize_t i, Py_ssize_t points, Py_ssize_t without) noexcept nogil:
    """The i-th after the leading 1, of the product of (t - node²) over all pairs but one."""
    cdef double a = node_power(0, points, 2) * (without != 0)
    cdef double b = node_power(1, points, 2) * (without != 1)
    cdef double c = node_power(2, points, 2) * (without != 2)
    return -(a + b + c) if i == 1 else a * b + a * c + b * c if i == 2 else -a * b * c


cdef inline void split(const vec* cells, vec* out, Py_ssize_t points) noexcept nogil:
    """Each point takes the cells times the coefficients of the polynomial that is zero at all the other points."""
    cdef Py_ssize_t pair, i, pairs = points // 2 - 1, last = points - 1
    cdef vec even, odd
    out[0], out[last] = cells[last - 1], cells[last]
    for i in range(1, pairs + 1):
        out[0] += vsplat(coefficient(i, points, -1)) * cells[last - 1 - 2 * i]
        out[last] += vsplat(coefficient(i, points, -1)) * cells[last - 2 * i]
    for pair in range(pairs):
        even, odd = cells[last - 1], cells[last - 2]
        for i in range(1, pairs):
            even += vsplat(coefficient(i, points, pair)) * cells[last - 1 - 2 * i]
            odd += vsplat(coefficient(i, points, pair)) * cells[last - 2 - 2 * i]
        out[2 * pair + 1] = even + vsplat(node(pair, points)) * odd
        out[2 * pair + 2] = even - vsplat(node(pair, points)) * odd


cdef inline void evaluate(const vec* terms, vec* out, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    """The values of the polynomial with `count` coefficients."""
    cdef Py_ssize_t pair, i
    cdef vec halves[2]
    out[0], out[points - 1] = terms[0], terms[count - 1]
    for pair in range(points // 2 - 1):
        halves[0], halves[1] = terms[0], terms[1]
        for i in range(2, count):
            halves[i % 2] += vsplat(node_power(pair, points, i - i % 2)) * terms[i]
        out[2 * pair + 1] = halves[0] + vsplat(node(pair, points)) * halves[1]
        out[2 * pair + 2] = halves[0] - vsplat(node(pair, points)) * halves[1]


cdef inline void combine(const vec* values, vec* out, Py_ssize_t count, Py_ssize_t points) noexcept nogil:
    cdef Py_ssize_t pair, i
    cdef vec halves[2]
    for pair in range(points // 2 - 1):
        halves[0], halves[1] = values[2 * pair + 1] + values[2 * pair + 2], values[2 * pair + 1] - values[2 * pair + 2]
        for i in range(count):
            if pair:
                out[i] += vsplat(node_power(pair, points, i)) * halves[i % 2]
            else:
                out[i] = vsplat(node_power(pair, points, i)) * halves[i % 2]
    out[0] += values[0]
    out[count - 1] += values[points - 1]


cdef inline void weigh_points(vec* values, Py_ssize_t points) noexcept nogil:
    """Divides each by the product of its point's distances to the others, which `split` leaves out."""
    cdef Py_ssize_t pair, i, pairs = points // 2 - 1
    cdef double product
    values[0] *= vsplat(1 / coefficient(pairs, points, -1))
    for pair in range(pairs):
        product = 1
        for i in range(1, pairs):
            product = product * node_power(pair, points, 2) + coefficient(i, points, pair)
        for i in range(1, 3):
            values[2 * pair + i] *= vsplat(0.5 / (product * node_power(pair, points, 2)))


cdef inline void transform_line(
    Transform kind, vec* line, vec* out, Py_ssize_t count, Py_ssize_t points
) noexcept nogil:
    if kind == SPLIT or kind == SPLIT_TO_PAIRS:
        split(line, out, points)
    elif kind == EVALUATE or kind == EVALUATE_TAPS:
        evaluate(line, out, count, points)
        if kind == EVALUATE_TAPS:
            weigh_points(out, points)
    else:
        if kind == COMBINE_TAPS:
            weigh_points(line, points)
        combine(line, out, count, points)


cdef inline void transform(
    Transform kind, Grid source, Grid target, Py_ssize_t count, Py_ssize_t points
) noexcept nogil:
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
            if kind == SPLIT_TO_PAIRS:
                nstore(<stored*>at, out[i], LANES)
            else:
                vstore(at, out[i])
            if not local_target:
                prefetch_near(at + PANEL)  # scattered stores would wait for their cache lines one by one
            at = walk(at, target.row_pitch, local_target)
        target.values = walk(target.values, target.col_pitch, local_target)


cdef inline real* walk(real* at, Py_ssize_t pitch, bint local) noexcept nogil:
    """A grid that is `local` to the caller stays in registers only if the compiler sees its addresses."""
    return at + pitch if local else stepped(at, pitch)

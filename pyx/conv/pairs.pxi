# Making the pairs that bfloat16's instruction multiplies. See simd_maps.h.

cdef void fetch_pairs(
    Matrix first, const stored* second, Matrix target, Py_ssize_t rows, Py_ssize_t cols,
    const InputTransform* transform, Py_ssize_t channel,
) noexcept nogil:
    """As `fetch_rows`, from two matrices of one pitch. Without a `second`, it is zero."""
    cdef InputTransform p = transform[0]
    cdef Py_ssize_t row, c, i, at, lead = lead_of(first, cols)
    cdef Terms terms
    cdef vec one, other
    for row from 0 <= row < rows by STRIP:
        for c from 0 <= c < cols by LANES:
            terms = load_terms(&p, channel + c, cols - c)
            for i in range(STRIP):
                if row + i < rows:
                    at = (row + i) * first.pitch + c
                    one = stream_load(first.values + at, cols - c, lead)
                    other = vzero()
                    if second:
                        other = stream_load(second + at, cols - c, lead)
                    if p.bias:
                        one = clamped(normalized(one, terms), p.clamp)
                        if second:
                            other = clamped(normalized(other, terms), p.clamp)
                    vstore_part(floats_at(target.values) + (row + i) * target.pitch + c, vpair(one, other), cols - c)


cdef void pair_rows(
    const real* rows, Py_ssize_t count, Py_ssize_t pitch, Py_ssize_t width, real* pairs, Py_ssize_t pair_pitch
) noexcept nogil:
    """Each two rows of floats, which are whole vectors, become one. A last one is paired with zeros."""
    cdef Py_ssize_t row, j
    for row in range(0, count, 2):
        for j from 0 <= j < width by LANES:
            vstore(pairs + j, vpair(vload(rows + j), vload(rows + pitch + j) if row + 1 < count else vzero()))
        rows, pairs = rows + 2 * pitch, pairs + pair_pitch

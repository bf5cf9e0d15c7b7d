# Moving values without changing them: transposes and rows.

cdef enum:
    STRIP = 4  # rows that share one trip through the operands and branches of an input transform or an epilogue


cdef struct Matrix:
    real* values
    Py_ssize_t pitch  # from one row to the next


cdef inline Matrix read_only(const real* values, Py_ssize_t pitch) noexcept nogil:
    return Matrix(<real*>values, pitch)


cdef inline void transpose_square(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """Up to LANES by LANES values. Interleaving the two halves log2(LANES) times transposes them."""
    cdef vec lines[LANES]
    cdef vec zipped[LANES]
    cdef Py_ssize_t i, span = 1
    for i in range(LANES):
        lines[i] = vload_part(source.values + i * source.pitch, cols) if i < rows else vzero()
    while span < LANES:
        for i in range(LANES // 2):
            zipped[2 * i] = vzip_low(lines[i], lines[i + LANES // 2])
            zipped[2 * i + 1] = vzip_high(lines[i], lines[i + LANES // 2])
        for i in range(LANES):
            lines[i] = zipped[i]
        span *= 2
    for i in range(LANES):
        if i < cols:
            vstore_part(target.values + i * target.pitch, lines[i], rows)


cdef void transpose(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """target[j, i] = source[i, j], for i < rows and j < cols."""
    cdef Py_ssize_t i, j
    for i from 0 <= i < rows by LANES:
        for j from 0 <= j < cols by LANES:
            transpose_square(
                Matrix(source.values + i * source.pitch + j, source.pitch),
                Matrix(target.values + j * target.pitch + i, target.pitch),
                rows - i,
                cols - j,
            )


cdef inline void copy_rows(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef Py_ssize_t i, j
    if source.pitch == cols and target.pitch == cols:
        memcpy(target.values, source.values, rows * cols * sizeof(real))
        return
    for i in range(rows):
        for j from 0 <= j < cols by LANES:
            vstore_part(target.values + j, vload_part(source.values + j, cols - j), cols - j)
        source.values += source.pitch
        target.values += target.pitch


cdef inline void clear(real* values, Py_ssize_t count) noexcept nogil:
    if count > 0:
        memset(values, 0, count * sizeof(real))

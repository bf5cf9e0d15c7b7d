# Moving values without changing them: transposes and rows.

cdef enum:
    READ_AHEAD = 1024  # values
    STRIP = 4  # rows that share one trip through the operands and branches of an input transform or an epilogue


cdef struct Matrix:
    stored* values
    Py_ssize_t pitch  # from one row to the next


cdef inline Matrix read_only(const stored* values, Py_ssize_t pitch) noexcept nogil:
    return Matrix(<stored*>values, pitch)


cdef inline Matrix floats(const real* values, Py_ssize_t pitch) noexcept nogil:
    return Matrix(as_stored(values), pitch)


cdef inline Py_ssize_t lead_of(Matrix matrix, Py_ssize_t cols) noexcept nogil:
    """For `stream_load` in a walk over those columns of its rows."""
    return READ_AHEAD if cols >= READ_AHEAD else (<int>READ_AHEAD // <int>max(cols, 1) + 1) * matrix.pitch


cdef inline vec stream_load(const stored* p, Py_ssize_t lanes, Py_ssize_t lead) noexcept nogil:
    """Also asks for what comes so many values later. No processor foresees a walk in strips."""
    prefetch_near(bytes_at(p + lead))
    return mload(p, lanes)


cdef inline vec load_cells(const stored* row, Block block, Py_ssize_t j) noexcept nogil:
    return mload(row + block.channel + j * LANES, lanes_of(block, j))


cdef inline void transpose_square(Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """Up to LANES by LANES values. Interleaving the two halves log2(LANES) times transposes them."""
    cdef vec lines[LANES]
    cdef vec zipped[LANES]
    cdef Py_ssize_t i, span = 1
    for i in range(LANES):
        lines[i] = mload(source.values + i * source.pitch, cols) if i < rows else vzero()
    while span < LANES:
        for i in range(LANES // 2):
            zipped[2 * i] = vzip_low(lines[i], lines[i + LANES // 2])
            zipped[2 * i + 1] = vzip_high(lines[i], lines[i + LANES // 2])
        for i in range(LANES):
            lines[i] = zipped[i]
        span *= 2
    for i in range(LANES):
        if i < cols:
            mstore(target.values + i * target.pitch, lines[i], rows)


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
    cdef bint is_alike = is_wide(source.values) == is_wide(target.values)
    if source.pitch == cols and target.pitch == cols:
        rows, cols = 1, rows * cols
        if is_alike:
            memcpy(bytes_at(target.values), bytes_at(source.values), cols * value_size(source.values))
            return
    cdef Py_ssize_t lead = lead_of(source, cols)
    for i in range(rows):
        for j from 0 <= j < cols by LANES:
            prefetch_near(bytes_at(source.values + j + lead))
            if is_alike and not is_wide(source.values):
                ncopy(target.values + j, source.values + j, cols - j)
            else:
                mstore(target.values + j, mload(source.values + j, cols - j), cols - j)
        source.values += source.pitch
        target.values += target.pitch


cdef inline void clear(real* values, Py_ssize_t count) noexcept nogil:
    if count > 0:
        memset(values, 0, count * sizeof(real))

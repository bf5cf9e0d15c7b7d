# Moving values without changing them: transposes and channel ranges.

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


cdef public struct Relayout:
    # Channels-first to channels-last, or back.
    const real* x
    real* y
    Rows rows
    bint to_channels_last


cdef public Py_ssize_t Relayout_tasks(const Relayout* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Relayout_run(const Relayout* k, const Task* task) noexcept nogil:
    cdef Chunk rest = find_chunk(k.rows, task)
    cdef Py_ssize_t pixel, count, in_planes, in_pixels, plane = k.rows.per_image, width = k.rows.width
    while rest.first < rest.end:
        pixel = rest.first % plane
        count = min(rest.end - rest.first, plane - pixel)
        in_planes, in_pixels = (rest.first - pixel) * width + pixel, rest.first * width
        if k.to_channels_last:
            transpose(read_only(k.x + in_planes, plane), Matrix(k.y + in_pixels, width), width, count)
        else:
            transpose(read_only(k.x + in_pixels, width), Matrix(k.y + in_planes, plane), count, width)
        rest.first += count


cdef public struct CopyChannels:
    # `rows.width` channels, from channel `x_first` of x to channel `y_first` of y.
    const real* x
    real* y
    Rows rows
    Py_ssize_t x_channels, x_first, y_channels, y_first


cdef public Py_ssize_t CopyChannels_tasks(const CopyChannels* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void CopyChannels_run(const CopyChannels* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    copy_rows(
        read_only(k.x + chunk.first * k.x_channels + k.x_first, k.x_channels),
        Matrix(k.y + chunk.first * k.y_channels + k.y_first, k.y_channels),
        chunk.end - chunk.first,
        k.rows.width,
    )

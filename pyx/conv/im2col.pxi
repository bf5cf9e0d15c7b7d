# The explicit im2col matrix: a map with a channel for each (input channel, tap).

cdef public struct Unfold:
    # im2col. Taps that fall into the padding are zero.
    Gather base
    const stored* x
    stored* y


cdef public Py_ssize_t Unfold_tasks(const Unfold* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Unfold_run(const Unfold* k, const Task* task) noexcept nogil:
    cdef Chunk rest = find_chunk(k.base.rows, task)
    cdef Py_ssize_t col, c, r, t, channels = k.base.source_channels, taps = k.base.rows.width // channels
    cdef const stored* pixel
    cdef stored* patch
    cdef Line line
    while next_line(&k.base, &rest, &line):
        for col in range(line.first_col, line.end_col):
            patch = k.y + line.target + col * line.channels
            memset(bytes_at(patch), 0, line.channels * value_size(patch))
            for r in range(line.row_count):
                for t in range(line.col_starts[col], line.col_starts[col + 1]):
                    pixel = k.x + tapped(&line, r, t, channels)
                    for c in range(channels):
                        mset(patch + c * taps + tap_number(&line, r, t), mget(pixel + c))


cdef public struct Fold:
    # col2im, the adjoint of `Unfold`, along reversed taps.
    Gather base
    const stored* x
    stored* y


cdef public Py_ssize_t Fold_tasks(const Fold* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Fold_run(const Fold* k, const Task* task) noexcept nogil:
    cdef Chunk rest = find_chunk(k.base.rows, task)
    cdef Py_ssize_t col, c, r, t, width = k.base.source_channels, taps = width // k.base.rows.width
    cdef real total
    cdef Line line
    while next_line(&k.base, &rest, &line):
        for col in range(line.first_col, line.end_col):
            for c in range(line.channels):
                total = 0
                for r in range(line.row_count):
                    for t in range(line.col_starts[col], line.col_starts[col + 1]):
                        total += mget(k.x + tapped(&line, r, t, width) + tap_number(&line, r, t) + c * taps)
                mset(k.y + line.target + col * line.channels + c, total)


cdef public struct KeepLastImage:
    # Copies the last image of the batch to y, which holds just one.
    const stored* x
    stored* y
    Py_ssize_t size


cdef public Py_ssize_t KeepLastImage_tasks(const KeepLastImage* k, const Pass* now) noexcept nogil:
    return now.batch > 0


cdef public void KeepLastImage_run(const KeepLastImage* k, const Task* task) noexcept nogil:
    copy_rows(read_only(k.x + (task.now.batch - 1) * k.size, k.size), Matrix(k.y, k.size), 1, k.size)

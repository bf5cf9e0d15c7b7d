# Layer normalisation: each row of a map gets a mean of 0 and a variance of 1.
# A strip of rows goes together, since each row's sums are a long chain of steps that wait for each other.

cdef enum:
    LONGEST_SUM = 1024  # of values that are added in single precision; a longer one would drift


cdef inline void average_strip(
    const stored* x, const stored* partner, const Py_ssize_t* pixels, Py_ssize_t width, const real* centres, real* means
) noexcept nogil:
    """Each row's mean of x - centre, or with a partner, of (x - centre) * (partner - centre)."""
    cdef double totals[STRIP]
    cdef vec sums[STRIP]
    cdef vec term
    cdef Py_ssize_t first, c, i
    for i in range(STRIP):
        totals[i] = 0
    for first from 0 <= first < width by LONGEST_SUM:
        for i in range(STRIP):
            sums[i] = vzero()
        for c from first <= c < min(first + LONGEST_SUM, width) by LANES:
            for i in range(STRIP):
                term = mload(x + pixels[i] + c, width - c) - centres[i]
                if partner:
                    term *= mload(partner + pixels[i] + c, width - c) - centres[i]
                sums[i] += vselect(vfirst(width - c), term, vzero())
        for i in range(STRIP):
            totals[i] += vsum(sums[i])
    for i in range(STRIP):
        means[i] = totals[i] * (1.0 / width)


cdef public struct Standardize:
    const stored* x
    stored* y
    real* inverse_stds  # optional: one per row
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional
    real eps


cdef public Py_ssize_t Standardize_tasks(const Standardize* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Standardize_run(const Standardize* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Standardize own = k[0]  # on the stack, no store can be taken to change it
    cdef Py_ssize_t pixels[STRIP]
    cdef real pivots[STRIP]
    cdef real means[STRIP]
    cdef real gains[STRIP]
    cdef vec values[STRIP]
    cdef Py_ssize_t row, c, i, width = k.rows.width
    for row from chunk.first <= row < chunk.end by STRIP:
        list_strip(pixels, row, chunk.end, width)
        for i in range(STRIP):
            pivots[i] = mget(own.x + pixels[i])  # measured from one of its values, a large mean costs no precision
        average_strip(own.x, NULL, pixels, width, pivots, means)
        for i in range(STRIP):
            means[i] += pivots[i]
        average_strip(own.x, own.x, pixels, width, means, gains)
        for i in range(STRIP):
            gains[i] = 1 / sqrt(gains[i] + own.eps)
            if own.inverse_stds:
                own.inverse_stds[min(row + i, chunk.end - 1)] = gains[i]
        for c from 0 <= c < width by LANES:
            for i in range(STRIP):
                values[i] = (mload(own.x + pixels[i] + c, width - c) - means[i]) * gains[i]
            finish(&own.epilogue, values, own.y, Block(STRIP, 1, &pixels[0], c, width - c))
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.rows, task)


cdef public struct StandardizeGradient:
    # dx = (dy - mean(dy) - output * mean(dy * output)) * inverse_std.
    const stored* output
    const stored* dy
    const real* inverse_stds
    stored* y
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional


cdef public Py_ssize_t StandardizeGradient_tasks(const StandardizeGradient* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void StandardizeGradient_run(const StandardizeGradient* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef StandardizeGradient own = k[0]
    cdef Py_ssize_t pixels[STRIP]
    cdef real zeros[STRIP]
    cdef real means[STRIP]
    cdef real slopes[STRIP]
    cdef vec values[STRIP]
    cdef Py_ssize_t row, c, i, width = k.rows.width
    clear(zeros, STRIP)
    for row from chunk.first <= row < chunk.end by STRIP:
        list_strip(pixels, row, chunk.end, width)
        average_strip(own.dy, NULL, pixels, width, zeros, means)
        average_strip(own.dy, own.output, pixels, width, zeros, slopes)
        for c from 0 <= c < width by LANES:
            for i in range(STRIP):
                values[i] = mload(own.dy + pixels[i] + c, width - c) - means[i]
                values[i] -= mload(own.output + pixels[i] + c, width - c) * slopes[i]
                values[i] *= own.inverse_stds[min(row + i, chunk.end - 1)]
            finish(&own.epilogue, values, own.y, Block(STRIP, 1, &pixels[0], c, width - c))
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.rows, task)

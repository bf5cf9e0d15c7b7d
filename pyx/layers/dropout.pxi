# Dropout. A mask is a hash of where and when it applies, so backward derives it again.

cdef enum:
    RUN = 64  # values whose masks are drawn together


cdef public struct Dropout:
    # Zeroes each element with the chance `p`, and scales up the rest.
    const stored* x
    stored* y
    uint8_t* kept  # optional: records which
    Rows rows
    double p
    uint64_t layer


cdef public Py_ssize_t Dropout_tasks(const Dropout* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Dropout_run(const Dropout* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef uint32_t threshold = <uint32_t>(k.p * (1 << 30) * 2)  # of 31 random bits, so that p = 1 fits
    cdef real gain = 1 / (1 - k.p) if k.p < 1 else 0
    cdef Py_ssize_t width = k.rows.width, size = k.rows.per_image * width, at = chunk.first * width, count, first, i
    cdef real gains[RUN]
    cdef uint32_t element
    cdef uint64_t key
    cdef const stored* x
    cdef stored* y
    while at < chunk.end * width:
        key = mix_keys(mix_keys(task.now.random_key, k.layer), task.now.first_sample + at // size)
        element = at % size
        count = min(chunk.end * width - at, size - at % size)
        x, y = k.x + at, k.y + at
        for first from 0 <= first < count by RUN:
            for i in range(RUN):
                gains[i] = gain if random_bits(key, element + <uint32_t>(first + i)) >> 1 >= threshold else 0
            for i from first <= i < min(first + RUN, count) by LANES:
                mstore(y + i, mload(x + i, count - i) * vload(&gains[i - first]), count - i)
        if k.kept:
            for i in range(count):
                k.kept[at + i] = random_bits(key, element + <uint32_t>i) >> 1 >= threshold
        at += count

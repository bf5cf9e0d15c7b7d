# The two usual ways to cut work into tasks: by rows of a map, and by stretches of a flat buffer.

cdef enum:
    FLAT_CHUNK = 8192  # elements per task of a pass over a flat buffer


cdef public struct Rows:
    # A map as a matrix, with a row per pixel and a column per channel. A task takes `chunk` rows.
    Py_ssize_t per_image, width, chunk


cdef struct Chunk:
    # A task's rows of the whole batch, or its elements of a flat buffer.
    Py_ssize_t first, end


cdef inline Py_ssize_t count_chunks(Rows rows, const Pass* now) noexcept nogil:
    return ceil_div(now.batch * rows.per_image, rows.chunk)


cdef inline Chunk find_chunk(Rows rows, const Task* task) noexcept nogil:
    return Chunk(task.number * rows.chunk, min((task.number + 1) * rows.chunk, task.now.batch * rows.per_image))


cdef inline Py_ssize_t count_flat_chunks(Py_ssize_t count) noexcept nogil:
    """`count` is a multiple of LANES, whatever the batch."""
    return ceil_div(count, FLAT_CHUNK)


cdef inline Chunk find_flat_chunk(Py_ssize_t count, const Task* task) noexcept nogil:
    return Chunk(task.number * FLAT_CHUNK, min((task.number + 1) * FLAT_CHUNK, count))


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    """`count` rounded up to a multiple of LANES."""
    return ceil_div(count, LANES) * LANES

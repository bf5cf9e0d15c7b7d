# Parts of a map: the region that a task writes, and the block that is in the registers.

cdef struct Region:
    # `runs` stretches of `pixels` pixels each, in `channels` of a map's `width` channels.
    Py_ssize_t first  # the offset of the first pixel's channel 0
    Py_ssize_t runs, run_pitch, pixels
    Py_ssize_t channel, channels, width


cdef inline Region chunk_region(Rows rows, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(rows, task)
    return Region(chunk.first * rows.width, 1, 0, chunk.end - chunk.first, 0, rows.width, rows.width)


cdef struct Block:
    # Where `rows` by `vecs` vectors belong in a map. Callers give constants for both, so that
    # the loops over them unroll and the vectors stay in registers.
    Py_ssize_t rows, vecs
    const Py_ssize_t* pixels  # the offset of each row's channel 0
    Py_ssize_t channel
    Py_ssize_t last_lanes  # how much of each row's last vector is in the map


cdef inline Py_ssize_t lanes_of(Block block, Py_ssize_t j) noexcept nogil:
    return block.last_lanes if j == block.vecs - 1 else LANES


cdef inline vec load_channels(const real* values, Block block, Py_ssize_t j) noexcept nogil:
    return vload_part(values + block.channel + j * LANES, lanes_of(block, j))

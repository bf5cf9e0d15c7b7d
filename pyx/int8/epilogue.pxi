# How int8 kernels read maps, and what happens to a result between the registers and memory.

cdef public struct Operand:
    # A map of codes on a grid, or of floats.
    const uint8_t* codes  # optional
    const real* values  # optional
    real scale
    Py_ssize_t zero_point


cdef inline vec load_operand(const Operand* x, Py_ssize_t at, Py_ssize_t lanes) noexcept nogil:
    if x.codes:
        return wreal(wsubtract(wload_codes(x.codes + at, lanes), wsplat(x.zero_point))) * x.scale
    return vload_part(x.values + at, lanes)


cdef public struct Int8Epilogue:
    # clamp(value * scale + shift + residual) is stored in `values`, or rounded to a grid and stored in `codes`.
    const real* scale  # optional, per channel
    const real* shift  # optional, per channel
    Operand residual  # optional, shaped like the result
    bint clamps
    real low, high
    real* values  # optional
    uint8_t* codes  # optional
    real inverse_scale
    Py_ssize_t zero_point
    bint translates  # each code then becomes that entry of the table; see translate_region
    uint64_t table[32]  # optional, unless it translates


cdef inline void finish(const Int8Epilogue* e, vec* values, Block block) noexcept nogil:
    """Applies the epilogue to up to four vectors, and stores them. All loads come first, so it works in place."""
    cdef Py_ssize_t i, j, rows = block.rows, vecs = block.vecs
    cdef vec operand
    cdef Operand residual = e.residual
    if e.scale:
        for j in range(vecs):
            operand = load_channels(e.scale, block, j)
            for i in range(rows):
                values[i * vecs + j] *= operand
    if e.shift:
        for j in range(vecs):
            operand = load_channels(e.shift, block, j)
            for i in range(rows):
                values[i * vecs + j] += operand
    if residual.codes:
        add_operand(&residual, values, block)
    elif residual.values:  # the same call, for a compiler that now knows which it is
        add_operand(&residual, values, block)
    if e.clamps:
        for i in range(rows * vecs):
            values[i] = vmin(vmax(values[i], vsplat(e.low)), vsplat(e.high))

    if e.codes:
        store_rounded(e.codes + block.channel, values, block, e.inverse_scale, e.zero_point)
    else:
        store_values(e.values + block.channel, values, block)


cdef inline void add_operand(const Operand* x, vec* values, Block block) noexcept nogil:
    cdef Py_ssize_t i, j, at
    for j in range(block.vecs):
        for i in range(block.rows):
            at = block.pixels[i] + block.channel + j * LANES
            values[i * block.vecs + j] += load_operand(x, at, lanes_of(block, j))


cdef inline void store_rounded(
    uint8_t* y, const vec* values, Block block, real inverse_scale, Py_ssize_t zero_point
) noexcept nogil:
    cdef words steps[4]
    cdef Py_ssize_t i
    for i in range(block.rows * block.vecs):
        steps[i] = wround(values[i] * inverse_scale)
    cdef octets codes = pack_codes(steps, block.rows * block.vecs, zero_point)
    for i in range(block.rows):
        store_codes(y + block.pixels[i], codes, i * block.vecs, block.vecs, block.last_lanes)


cdef inline void store_values(real* y, const vec* values, Block block) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(block.rows):
        for j in range(block.vecs):
            vstore_part(y + block.pixels[i] + j * LANES, values[i * block.vecs + j], lanes_of(block, j))


cdef inline void translate(const ByteTable* table, const uint8_t* x, uint8_t* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by VECTOR_BYTES:
        bstore(y + i, blook_up(table, bload(x + i, count - i)), count - i)


cdef void translate_region(const Int8Epilogue* e, Region region) noexcept nogil:
    """What a task does with all the codes that it has written, while they are in the cache."""
    cdef ByteTable table
    cdef Py_ssize_t run, pixel
    cdef uint8_t* codes
    if not e.translates:
        return
    load_table(&table, <const uint8_t*>&e.table[0])
    if region.channels == region.width:
        region.channels, region.pixels = region.pixels * region.width, 1
    for run in range(region.runs):
        for pixel in range(region.pixels):
            codes = e.codes + region.first + run * region.run_pitch + pixel * region.width + region.channel
            translate(&table, codes, codes, region.channels)


# Computes the values of a block of one row. `work` is what the kernel needs for that.
ctypedef void (*Compute)(const void* work, vec* values, Block block) noexcept nogil


cdef inline void finish_row(
    const Int8Epilogue* e, Compute compute, const void* work, Py_ssize_t pixel, Py_ssize_t channels
) noexcept nogil:
    """Four vectors at a time, whose codes fill one."""
    cdef Py_ssize_t c = 0
    while channels - c >= 4 * LANES:
        finish_block(e, compute, work, Block(1, 4, &pixel, c, LANES))
        c += 4 * LANES
    if channels - c >= 2 * LANES:
        finish_block(e, compute, work, Block(1, 2, &pixel, c, LANES))
        c += 2 * LANES
    while c < channels:
        finish_block(e, compute, work, Block(1, 1, &pixel, c, channels - c))
        c += LANES


cdef inline void finish_block(const Int8Epilogue* e, Compute compute, const void* work, Block block) noexcept nogil:
    cdef vec values[4]
    compute(work, values, block)
    finish(e, values, block)

# What happens to a result between the registers and memory. Fusion adds stages to it.

cdef public struct ClampMask:
    # The gradient of a clamp: zero wherever the clamp's output `map` is at an end of the range.
    const stored* map
    InputTransform input_transform  # optional, if that output was never stored
    real low, high  # NaN for an open side, since not even infinity compares with that


cdef public struct Epilogue:
    # y = clamp((value + bias) * scale + shift + residual), and then the mask. What is missing is left out.
    const real* bias  # optional, per channel
    const real* scale  # optional, per channel
    const real* shift  # optional, per channel
    const stored* residual  # optional, shaped like y
    bint clamps
    Clamp clamp  # optional, unless it clamps
    ClampMask clamp_mask  # optional
    Activation activation  # optional; see finish_region
    const stored* slope_at  # optional, shaped like y: y is a delta, and takes the activation's slope at that map


cdef inline Epilogue plain_store() noexcept nogil:
    cdef Epilogue epilogue
    memset(&epilogue, 0, sizeof(epilogue))
    return epilogue


cdef inline Epilogue as_epilogue(InputTransform p) noexcept nogil:
    cdef Epilogue epilogue = plain_store()
    epilogue.bias, epilogue.scale, epilogue.shift, epilogue.clamp = p.bias, p.scale, p.shift, p.clamp
    epilogue.clamps = p.clamp.low > -INFINITY or p.clamp.high < INFINITY
    return epilogue


cdef inline void finish(const Epilogue* e, vec* values, stored* y, Block block) noexcept nogil:
    """Applies the epilogue to `values` and stores them in y. All loads come first, so it works in place."""
    cdef Py_ssize_t i, j, rows = block.rows, vecs = block.vecs
    cdef vec operand
    cdef const ClampMask* clamp_mask = &e.clamp_mask
    cdef Terms terms
    cdef mask closed
    if e.bias:
        for j in range(vecs):
            operand = load_channels(e.bias, block, j)
            for i in range(rows):
                values[i * vecs + j] += operand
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
    if e.residual:
        for j in range(vecs):
            for i in range(rows):
                values[i * vecs + j] += load_cells(e.residual + block.pixels[i], block, j)
    if e.clamps:
        for j in range(vecs):
            for i in range(rows):
                values[i * vecs + j] = clamped(values[i * vecs + j], e.clamp)
    if clamp_mask.map:
        for j in range(vecs):
            terms = load_terms(&clamp_mask.input_transform, block.channel + j * LANES, lanes_of(block, j))
            for i in range(rows):
                operand = normalized(load_cells(clamp_mask.map + block.pixels[i], block, j), terms)
                closed = vat_most(operand, vsplat(clamp_mask.low)) | vat_most(vsplat(clamp_mask.high), operand)
                values[i * vecs + j] = vselect(closed, vzero(), values[i * vecs + j])
    store_block(y + block.channel, values, block)


cdef inline void store_block(stored* y, const vec* values, Block block) noexcept nogil:
    cdef Py_ssize_t i, j, vecs = block.vecs
    if is_wide(y):
        for i in range(block.rows):
            for j in range(vecs):
                vstore_part(floats_at(y) + block.pixels[i] + j * LANES, values[i * vecs + j], lanes_of(block, j))
        return
    for i in range(block.rows):
        for j in range(0, vecs - 1, 2):
            nstore_two(
                y + block.pixels[i] + j * LANES, values[i * vecs + j], values[i * vecs + j + 1], lanes_of(block, j + 1)
            )
        if vecs % 2:
            nstore(y + block.pixels[i] + (vecs - 1) * LANES, values[i * vecs + vecs - 1], block.last_lanes)


cdef inline void finish_strip(
    const Epilogue* e, vec* values, stored* y, const Py_ssize_t* pixels, Py_ssize_t channel, Py_ssize_t width
) noexcept nogil:
    """For a kernel that walks through whole maps. It also asks for a later strip of each."""
    cdef Py_ssize_t i, later = channel + STRIP * width + READ_AHEAD
    for i in range(STRIP):
        prefetch_near(bytes_at(y + pixels[i] + later))
    for i in range(STRIP if e.residual else 0):
        prefetch_near(bytes_at(e.residual + pixels[i] + later))
    for i in range(STRIP if e.clamp_mask.map else 0):
        prefetch_near(bytes_at(e.clamp_mask.map + pixels[i] + later))
    finish(e, values, y, Block(STRIP, 1, pixels, channel, width - channel))


cdef inline void finish_one(
    const Epilogue* e, vec value, stored* y, Py_ssize_t pixel, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    finish(e, &value, y, Block(1, 1, &pixel, channel, channels - channel))


cdef void finish_region(
    const Epilogue* e, const PartialSums* wanted, stored* y, Region region, Py_ssize_t part
) noexcept nogil:
    """What a task does with all that it has written, while that is in the cache.

    Beside the sums of a tile, there are no registers for a curve's constants. Here it has them all.
    """
    cdef Py_ssize_t run, at
    cdef Matrix x = read_only(e.slope_at if e.slope_at else y, region.width)
    for run in range(region.runs if e.activation.curve != NO_CURVE else 0):
        at = region.first + run * region.run_pitch + region.channel
        activate_rows(
            &e.activation, Matrix(x.values + at, x.pitch), y + at, y + at if e.slope_at else NULL, region.channel,
            region.pixels, region.channels,
        )
    take_partial_sums(wanted, y, region, part)


cdef inline void finish_chunk(
    const Epilogue* e, const PartialSums* wanted, stored* y, Rows rows, const Task* task
) noexcept nogil:
    """For a kernel that works by rows. Each task has a part of the partial sums."""
    finish_region(e, wanted, y, chunk_region(rows, task), task.number)

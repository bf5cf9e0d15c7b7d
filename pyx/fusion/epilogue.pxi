# What happens to a result between the registers and memory. Fusion adds stages to it.

cdef struct Epilogue:
    # y = clamp((value + bias) * scale + shift + residual), then zero where `clamp_mask` was clamped.
    # A stage whose pointer is NULL is left out.
    const real* bias  # per channel
    const real* scale  # per channel
    const real* shift  # per channel
    const real* residual  # shaped like y
    const real* clamp_mask  # shaped like y
    InputTransform clamp_mask_transform  # its range is the one that was clamped to, with NaN for an open side
    real low, high
    bint clamps
    real* y


cdef class MapKernel(SummingKernel):
    """A kernel that writes its result `y` through an epilogue, and may take partial sums of it."""

    cdef public real[::1] y
    cdef Epilogue epilogue

    def __init__(
        self, cnn, bias=None, scale=None, shift=None, residual=None, clamp=None,
        clamp_mask=None, clamp_mask_bias=None, clamp_mask_scale=None, clamp_mask_shift=None,
        clamp_mask_clamp=(None, None), **attributes
    ):
        super().__init__(cnn, **attributes)
        cdef InputTransform own = new_transform(bias, scale, shift, clamp)
        limits = [NAN if side is None else side for side in clamp_mask_clamp]  # not even infinity compares with NaN
        self.epilogue = as_epilogue(own, address(self.y))
        self.epilogue.residual, self.epilogue.clamp_mask = address(residual), address(clamp_mask)
        self.epilogue.clamp_mask_transform = new_transform(clamp_mask_bias, clamp_mask_scale, clamp_mask_shift, limits)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t first = task * self.chunk, end = min(first + self.chunk, self.now.batch * self.rows)
        self.run_rows(first, end, scratch)
        take_partial_sums(&self.partial_sums, self.epilogue.y, whole_rows(first, end, self.width), task)


cdef inline Epilogue as_epilogue(InputTransform p, real* y) noexcept nogil:
    return Epilogue(p.bias, p.scale, p.shift, NULL, NULL, p, p.low, p.high, p.low > -INFINITY or p.high < INFINITY, y)


cdef inline Epilogue plain_store(real* y) noexcept nogil:
    return as_epilogue(InputTransform(NULL, NULL, NULL, -INFINITY, INFINITY), y)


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


cdef inline void finish(const Epilogue* e, vec* values, Block block) noexcept nogil:
    """Applies the epilogue to `values` and stores them. All loads come first, so it works in place."""
    cdef Py_ssize_t i, j, rows = block.rows, vecs = block.vecs
    cdef vec operand
    cdef const InputTransform* clamp_mask = &e.clamp_mask_transform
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
                values[i * vecs + j] += load_channels(e.residual + block.pixels[i], block, j)
    if e.clamps:
        for j in range(vecs):
            for i in range(rows):
                values[i * vecs + j] = clamped(values[i * vecs + j], e.low, e.high)
    if e.clamp_mask:
        for j in range(vecs):
            terms = load_terms(clamp_mask, block.channel + j * LANES, lanes_of(block, j))
            for i in range(rows):
                operand = normalized(load_channels(e.clamp_mask + block.pixels[i], block, j), terms)
                closed = vat_most(operand, vsplat(clamp_mask.low)) | vat_most(vsplat(clamp_mask.high), operand)
                values[i * vecs + j] = vselect(closed, vzero(), values[i * vecs + j])
    for i in range(rows):
        for j in range(vecs):
            vstore_part(e.y + block.pixels[i] + block.channel + j * LANES, values[i * vecs + j], lanes_of(block, j))


cdef inline void finish_one(
    const Epilogue* e, vec value, Py_ssize_t pixel, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    finish(e, &value, Block(1, 1, &pixel, channel, channels - channel))

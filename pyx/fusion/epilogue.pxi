# What happens to a result between the registers and memory. Fusion adds stages to it.

cdef struct Epilogue:
    # y = clamp((value + bias) * scale + shift + residual), then zero where `gate` was clamped.
    # A stage whose pointer is NULL is left out.
    const real* bias  # per channel
    const real* scale  # per channel
    const real* shift  # per channel
    const real* residual  # shaped like y
    const real* gate  # shaped like y
    Prologue gate_prologue  # its range is the one that was clamped to, with NaN for an open side
    real low, high
    bint clamps
    real* y


cdef class MapKernel(TallyKernel):
    """A kernel that writes its result `y` through an epilogue, and may take a tally of it."""

    cdef public real[::1] y
    cdef Epilogue epilogue

    def __init__(
        self, cnn, bias=None, scale=None, shift=None, residual=None, clamp=None,
        gate=None, gate_bias=None, gate_scale=None, gate_shift=None, gate_clamp=(None, None), **attributes
    ):
        super().__init__(cnn, **attributes)
        cdef Prologue own = new_prologue(bias, scale, shift, clamp)
        gate_clamp = [NAN if side is None else side for side in gate_clamp]  # not even infinity compares with NaN
        self.epilogue = as_epilogue(own, address(self.y))
        self.epilogue.residual, self.epilogue.gate = address(residual), address(gate)
        self.epilogue.gate_prologue = new_prologue(gate_bias, gate_scale, gate_shift, gate_clamp)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t first = task * self.chunk, end = min(first + self.chunk, self.now.batch * self.rows)
        self.run_rows(first, end, scratch)
        take_tally(&self.tally, self.epilogue.y, whole_rows(first, end, self.width), task)


cdef inline Epilogue as_epilogue(Prologue p, real* y) noexcept nogil:
    return Epilogue(p.bias, p.scale, p.shift, NULL, NULL, p, p.low, p.high, p.low > -INFINITY or p.high < INFINITY, y)


cdef inline Epilogue plain_store(real* y) noexcept nogil:
    return as_epilogue(Prologue(NULL, NULL, NULL, -INFINITY, INFINITY), y)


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
    cdef const Prologue* gate = &e.gate_prologue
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
    if e.gate:
        for j in range(vecs):
            terms = load_terms(gate, block.channel + j * LANES, lanes_of(block, j))
            for i in range(rows):
                operand = normalized(load_channels(e.gate + block.pixels[i], block, j), terms)
                closed = vat_most(operand, vsplat(gate.low)) | vat_most(vsplat(gate.high), operand)
                values[i * vecs + j] = vselect(closed, vzero(), values[i * vecs + j])
    for i in range(rows):
        for j in range(vecs):
            vstore_part(e.y + block.pixels[i] + block.channel + j * LANES, values[i * vecs + j], lanes_of(block, j))


cdef inline void finish_one(
    const Epilogue* e, vec value, Py_ssize_t pixel, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    finish(e, &value, Block(1, 1, &pixel, channel, channels - channel))

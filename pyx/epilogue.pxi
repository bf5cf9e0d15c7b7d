# What happens to a result between the registers and memory. Fusion adds stages to it.

from libc.math cimport INFINITY, NAN


cdef struct Epilogue:
    # y = clamp((value + bias) * scale + shift + residual), then zero where `gate` was clamped.
    # A stage whose pointer is NULL is left out.
    const real* bias  # per channel
    const real* scale  # per channel
    const real* shift  # per channel
    const real* residual  # shaped like y
    const real* gate  # shaped like y
    real low, high, gate_low, gate_high
    bint clamps
    real* y


cdef class MapKernel(RowKernel):
    """A kernel that writes its result `y` through an epilogue."""

    cdef public real[::1] y, bias, scale, shift, residual, gate
    cdef Epilogue epilogue

    def __init__(self, cnn, clamp=None, gate_range=(None, None), **attributes):
        self.bias = self.scale = self.shift = self.residual = self.gate = None
        super().__init__(cnn, **attributes)
        low, high = clamp or (None, None)
        gate_low, gate_high = gate_range
        self.epilogue = Epilogue(
            bias=address(self.bias),
            scale=address(self.scale),
            shift=address(self.shift),
            residual=address(self.residual),
            gate=address(self.gate),
            low=-INFINITY if low is None else low,
            high=INFINITY if high is None else high,
            gate_low=NAN if gate_low is None else gate_low,  # nothing compares with NaN, not even infinity
            gate_high=NAN if gate_high is None else gate_high,
            clamps=clamp is not None,
            y=address(self.y),
        )


cdef real* address(real[::1] view) noexcept:
    if view is None:
        return NULL
    return &view[0]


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
                values[i * vecs + j] = vmin(vmax(values[i * vecs + j], vsplat(e.low)), vsplat(e.high))
    if e.gate:
        for j in range(vecs):
            for i in range(rows):
                operand = load_channels(e.gate + block.pixels[i], block, j)
                closed = vat_most(operand, vsplat(e.gate_low)) | vat_most(vsplat(e.gate_high), operand)
                values[i * vecs + j] = vselect(closed, vzero(), values[i * vecs + j])
    for i in range(rows):
        for j in range(vecs):
            vstore_part(e.y + block.pixels[i] + block.channel + j * LANES, values[i * vecs + j], lanes_of(block, j))


cdef inline void finish_one(
    const Epilogue* e, vec value, Py_ssize_t pixel, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    finish(e, &value, Block(1, 1, &pixel, channel, channels - channel))


cdef inline Epilogue plain_store(real* y) noexcept nogil:
    return Epilogue(NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, False, y)

# A map that is never stored. Its readers derive it from a batch norm's input as they go.

from libc.math cimport INFINITY, NAN


cdef struct InputTransform:
    # clamp((value + bias) * scale + shift), or just the value if the pointers are NULL.
    const real* bias  # per channel, like the next two
    const real* scale
    const real* shift
    real low, high


cdef struct Terms:
    # An input transform's operands for one vector of channels.
    vec bias, scale, shift


cdef InputTransform new_transform(real[::1] bias, real[::1] scale, real[::1] shift, clamp):
    low, high = clamp or (None, None)
    return InputTransform(
        address(bias),
        address(scale),
        address(shift),
        -INFINITY if low is None else low,
        INFINITY if high is None else high,
    )


cdef real* address(real[::1] view) noexcept:
    if view is None:
        return NULL
    return &view[0]


cdef inline Terms load_terms(const InputTransform* p, Py_ssize_t channel, Py_ssize_t lanes) noexcept nogil:
    if not p.bias:
        return Terms(vzero(), vsplat(1), vzero())
    return Terms(
        vload_part(p.bias + channel, lanes), vload_part(p.scale + channel, lanes), vload_part(p.shift + channel, lanes)
    )


cdef inline vec normalized(vec value, Terms terms) noexcept nogil:
    return (value + terms.bias) * terms.scale + terms.shift


cdef inline vec clamped(vec value, real low, real high) noexcept nogil:
    return vmin(vmax(value, vsplat(low)), vsplat(high))


cdef class MapReader(RowKernel):
    """A kernel with an input `x`. Some read it through an input transform, and their operations say so."""

    cdef public real[::1] x
    cdef InputTransform transform

    def __init__(self, cnn, x_bias=None, x_scale=None, x_shift=None, x_clamp=None, **attributes):
        super().__init__(cnn, **attributes)
        self.transform = new_transform(x_bias, x_scale, x_shift, x_clamp)


cdef void fetch_rows(
    Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols, const InputTransform* transform, Py_ssize_t channel
) noexcept nogil:
    """Copies through an input transform. The columns are the channels from `channel` on."""
    if not transform.bias:
        copy_rows(source, target, rows, cols)
        return
    cdef InputTransform p = transform[0]
    cdef Py_ssize_t row, c, i
    cdef Terms terms
    cdef vec value
    for row from 0 <= row < rows by STRIP:
        for c from 0 <= c < cols by LANES:
            terms = load_terms(&p, channel + c, cols - c)
            for i in range(STRIP):
                if row + i < rows:
                    value = normalized(vload_part(source.values + (row + i) * source.pitch + c, cols - c), terms)
                    vstore_part(target.values + (row + i) * target.pitch + c, clamped(value, p.low, p.high), cols - c)

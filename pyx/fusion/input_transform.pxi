# A map that is never stored. Its readers derive it from a batch norm's input as they go.

cdef public struct Clamp:
    real low, high  # infinite for an open side


cdef public struct InputTransform:
    # clamp((value + bias) * scale + shift), with a value of each per channel. Without a bias, just the value.
    const real* bias  # optional
    const real* scale  # optional
    const real* shift  # optional
    Clamp clamp


cdef struct Terms:
    # An input transform's operands for one vector of channels.
    vec bias, scale, shift


cdef inline Terms load_terms(const InputTransform* p, Py_ssize_t channel, Py_ssize_t lanes) noexcept nogil:
    if not p.bias:
        return Terms(vzero(), vsplat(1), vzero())
    return Terms(
        vload_part(p.bias + channel, lanes), vload_part(p.scale + channel, lanes), vload_part(p.shift + channel, lanes)
    )


cdef inline vec normalized(vec value, Terms terms) noexcept nogil:
    return (value + terms.bias) * terms.scale + terms.shift


cdef inline vec clamped(vec value, Clamp clamp) noexcept nogil:
    return vmin(vmax(value, vsplat(clamp.low)), vsplat(clamp.high))


cdef void fetch_rows(
    Matrix source, Matrix target, Py_ssize_t rows, Py_ssize_t cols, const InputTransform* transform, Py_ssize_t channel
) noexcept nogil:
    """Copies through an input transform. The columns are the channels from `channel` on."""
    if not transform.bias:
        copy_rows(source, target, rows, cols)
        return
    cdef InputTransform p = transform[0]
    cdef Py_ssize_t row, c, i, lead = lead_of(source, cols)
    cdef Terms terms
    cdef vec value
    for row from 0 <= row < rows by STRIP:
        for c from 0 <= c < cols by LANES:
            terms = load_terms(&p, channel + c, cols - c)
            for i in range(STRIP):
                if row + i < rows:
                    value = normalized(stream_load(source.values + (row + i) * source.pitch + c, cols - c, lead), terms)
                    mstore(target.values + (row + i) * target.pitch + c, clamped(value, p.clamp), cols - c)

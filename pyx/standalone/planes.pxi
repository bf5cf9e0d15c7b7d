# Unpooling on channels-first planes with the caller's own indices, for pytiml.ops.
# Arrays are (planes, cells). Every index is checked where it is used, and a bad one is skipped.

ctypedef fused index_t:
    int32_t
    int64_t


cdef public struct MovePlanes:
    # If it `scatters`, y[plane, indices[plane, i]] = x[plane, i] and the rest is zero.
    # Otherwise y[plane, i] = x[plane, indices[plane, i]].
    const real* x
    real* y
    const int32_t* narrow_indices  # optional: give these or the wide ones
    const int64_t* wide_indices  # optional
    uint8_t* bad  # becomes 1 if an index is outside its plane
    Py_ssize_t planes, chunk
    Py_ssize_t count, cells  # per plane: the indices, and what they point into
    bint scatters


cdef public Py_ssize_t MovePlanes_tasks(const MovePlanes* k, const Pass* now) noexcept nogil:
    return ceil_div(k.planes, k.chunk)


cdef public void MovePlanes_run(const MovePlanes* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t plane
    for plane in range(task.number * k.chunk, min((task.number + 1) * k.chunk, k.planes)):
        if k.wide_indices:
            move_plane(k[0], plane, k.wide_indices + plane * k.count)
        else:
            move_plane(k[0], plane, k.narrow_indices + plane * k.count)


cdef void move_plane(MovePlanes k, Py_ssize_t plane, const index_t* indices) noexcept nogil:
    cdef const real* x = k.x + plane * (k.count if k.scatters else k.cells)
    cdef real* y = k.y + plane * (k.cells if k.scatters else k.count)
    cdef Py_ssize_t i
    cdef int64_t index
    if k.scatters:
        clear(y, k.cells)
    for i in range(k.count):
        index = indices[i]
        if not 0 <= index < k.cells:
            k.bad[0] = 1
        elif k.scatters:
            y[index] = x[i]
        else:
            y[i] = x[index]

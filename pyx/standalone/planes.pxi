# Unpooling on channels-first planes with the caller's own indices, for pytiml.ops.
# Arrays are (planes, cells). Every index is checked where it is used, and a bad one is skipped.

from libc.stdint cimport int64_t

ctypedef fused index_t:
    int32_t
    int64_t


def scatter_planes(const real[:, ::1] x, const index_t[:, ::1] indices, real[:, ::1] y, int threads):
    """y[plane, indices[plane, i]] = x[plane, i], and zero elsewhere. Returns how many indices were bad."""
    cdef Py_ssize_t plane, bad = 0
    for plane in prange(x.shape[0], nogil=True, num_threads=threads, schedule="static"):
        bad += scatter_plane(&x[plane, 0], &indices[plane, 0], x.shape[1], &y[plane, 0], y.shape[1])
    return bad


def gather_planes(const real[:, ::1] x, const index_t[:, ::1] indices, real[:, ::1] y, int threads):
    """y[plane, i] = x[plane, indices[plane, i]]. Returns how many indices were bad."""
    cdef Py_ssize_t plane, bad = 0
    for plane in prange(x.shape[0], nogil=True, num_threads=threads, schedule="static"):
        bad += gather_plane(&x[plane, 0], &indices[plane, 0], y.shape[1], &y[plane, 0], x.shape[1])
    return bad


cdef Py_ssize_t scatter_plane(
    const real* x, const index_t* indices, Py_ssize_t count, real* y, Py_ssize_t cells
) noexcept nogil:
    cdef Py_ssize_t i, bad = 0
    cdef int64_t index
    clear(y, cells)
    for i in range(count):
        index = indices[i]
        if 0 <= index < cells:
            y[index] = x[i]
        else:
            bad += 1
    return bad


cdef Py_ssize_t gather_plane(
    const real* x, const index_t* indices, Py_ssize_t count, real* y, Py_ssize_t cells
) noexcept nogil:
    cdef Py_ssize_t i, bad = 0
    cdef int64_t index
    for i in range(count):
        index = indices[i]
        if 0 <= index < cells:
            y[i] = x[index]
        else:
            bad += 1
    return bad

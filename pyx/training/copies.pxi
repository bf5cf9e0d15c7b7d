# What moves between layer copies: state by memcpy, and gradients by addition.

def copy_bytes(uint8_t[::1] target, const uint8_t[::1] source):
    if target.shape[0] != source.shape[0]:
        raise ValueError(f"cannot copy {source.shape[0]} bytes to a buffer of {target.shape[0]}")
    if source.shape[0] and &target[0] != &source[0]:
        with nogil:
            memcpy(&target[0], &source[0], source.shape[0])


def move_gradients(real[::1] target, real[::1] source):
    """Adds `source` to `target` and clears it. Both have the same whole number of vectors."""
    with nogil:
        add_values(&target[0], &source[0], source.shape[0])
        clear(&source[0], source.shape[0])


def move_statistics(Moments[::1] target, Moments[::1] source):
    """Merges `source` into `target`, which has the same length, and clears it."""
    cdef Py_ssize_t c
    with nogil:
        for c in range(source.shape[0]):
            merge_moments(&target[c], source[c])
            source[c] = Moments(0, 0, 0)


cdef class ReduceCopies(FlatKernel):
    """Moves the gradients of all copies into the first one's, in copy order."""

    cdef public real[::1] gradients

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return FlatKernel.tasks(self) if self.peers[0] == <void*>self else 0

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t copy
        cdef real* theirs
        for copy in range(1, self.peer_count):
            theirs = &(<ReduceCopies>self.peers[copy]).gradients[first]
            add_values(&self.gradients[first], theirs, end - first)
            clear(theirs, end - first)

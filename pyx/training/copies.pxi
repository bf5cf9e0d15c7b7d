# How gradients and staged statistics move from one layer copy to another.

cdef inline void move_values(real* target, real* source, Chunk chunk) noexcept nogil:
    add_values(target + chunk.first, source + chunk.first, chunk.end - chunk.first)
    clear(source + chunk.first, chunk.end - chunk.first)


cdef public struct ReduceCopies:
    # Moves the gradients of all copies into the first one's, in copy order.
    real* gradients
    Py_ssize_t count


cdef public Py_ssize_t ReduceCopies_tasks(const ReduceCopies* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count) if now.copy == 0 else 0


cdef public void ReduceCopies_run(const ReduceCopies* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t copy
    for copy in range(1, task.now.copies):
        move_values(k.gradients, k[copy].gradients, find_flat_chunk(k.count, task))


cdef public struct MoveGradients:
    # Adds `source` to `target`, and clears it.
    real* target
    real* source
    Py_ssize_t count


cdef public Py_ssize_t MoveGradients_tasks(const MoveGradients* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count)


cdef public void MoveGradients_run(const MoveGradients* k, const Task* task) noexcept nogil:
    move_values(k.target, k.source, find_flat_chunk(k.count, task))


cdef public struct MoveStatistics:
    # Merges `source` into `target`, and clears it.
    Moments* target
    Moments* source
    Py_ssize_t count


cdef public Py_ssize_t MoveStatistics_tasks(const MoveStatistics* k, const Pass* now) noexcept nogil:
    return 1


cdef public void MoveStatistics_run(const MoveStatistics* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(k.count):
        merge_moments(&k.target[c], k.source[c])
        k.source[c] = Moments(0, 0, 0)

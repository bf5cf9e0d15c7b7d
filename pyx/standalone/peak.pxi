# The machine's limit, for the benchmark to compare with: multiply-adds that never touch memory.

cdef public struct SpinMultiplyAdds:
    double* results  # for each task: its floating-point operations, and a checksum that keeps them from being dropped
    Py_ssize_t task_count, rounds


cdef public Py_ssize_t SpinMultiplyAdds_tasks(const SpinMultiplyAdds* k, const Pass* now) noexcept nogil:
    return k.task_count


cdef public void SpinMultiplyAdds_run(const SpinMultiplyAdds* k, const Task* task) noexcept nogil:
    cdef vec sums[TILE_SUMS]
    cdef real factor = 1 / (task.number + 2.0)
    cdef Py_ssize_t _, i
    for i in range(TILE_SUMS):
        sums[i] = vsplat(i)
    for _ in range(k.rounds):
        for i in range(TILE_SUMS):
            sums[i] = sums[i] * factor + factor
    for i in range(1, TILE_SUMS):
        sums[0] += sums[i]
    k.results[2 * task.number], k.results[2 * task.number + 1] = 2 * k.rounds * TILE_SUMS * LANES, vsum(sums[0])

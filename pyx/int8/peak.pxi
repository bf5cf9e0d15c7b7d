# The machine's limit in int8, for the benchmark to compare with: the tile's products, without memory.

cdef public struct SpinDotProducts:
    double* results  # for each task: its integer operations, and a checksum that keeps them from being dropped
    Py_ssize_t task_count, rounds


cdef public Py_ssize_t SpinDotProducts_tasks(const SpinDotProducts* k, const Pass* now) noexcept nogil:
    return k.task_count


cdef public void SpinDotProducts_run(const SpinDotProducts* k, const Task* task) noexcept nogil:
    cdef words sums[TILE_SUMS]
    cdef words cells = wsplat(task.number + 1), weights = wsplat(k.rounds)
    cdef Py_ssize_t _, i
    for i in range(TILE_SUMS):
        sums[i] = wsplat(i)
    for _ in range(k.rounds):
        for i in range(TILE_SUMS):
            cells = wopaque(cells)
            sums[i] = wdot(sums[i], cells, weights)
    for i in range(1, TILE_SUMS):
        sums[0] = wadd(sums[0], sums[i])
    k.results[2 * task.number] = 2 * k.rounds * TILE_SUMS * LANES * WORD_CELLS
    k.results[2 * task.number + 1] = vsum(wreal(sums[0]))

# The loop that runs a list of operations on several workers, for Python and for an exported library.
#
# A worker goes on to the next operation once all tasks of this one are done. Unlike a barrier,
# that waits for no worker that is late or has lost its core, and makes no system call.

from posix.unistd cimport usleep

from simd cimport FLUSH_DENORMALS, float_mode, relax, set_float_mode


cdef extern from * nogil:
    Py_ssize_t fetch_and_add "__sync_fetch_and_add"(Py_ssize_t* counter, Py_ssize_t amount)
    Py_ssize_t load_count "__atomic_load_n"(Py_ssize_t* counter, int order)
    int ACQUIRE "__ATOMIC_ACQUIRE"


cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef public enum Waiting:
    SPINS = 2000  # of a waiting worker, before it offers its core to others
    YIELDS = 2000  # before it sleeps
    APART = 16  # counts between those of two workers, which keeps them off each other's cache lines


cdef public struct Operation:
    const CType* kernel
    const char* structs  # one for each layer copy
    Py_ssize_t first_image, images  # of each copy's share; no images stand for all


cdef public struct Team:
    const Operation* operations
    Pass* passes  # one for each layer copy
    Py_ssize_t length, copies
    Py_ssize_t* counts  # per operation: a row of tasks done, and for each worker one of its tasks taken
    uint8_t* scratch  # a row per worker
    Py_ssize_t scratch_bytes
    bint keeps_denormals


cdef public void wait_until(Py_ssize_t* counter, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t tries = 0
    while load_count(counter, ACQUIRE) < count:
        tries += 1
        if tries < SPINS:
            relax()
        elif tries < SPINS + YIELDS:
            sched_yield()
        else:
            usleep(50)


cdef inline Pass* pass_of(const Operation* operation, Pass* whole, Pass* sliced) noexcept nogil:
    if not operation.images:
        return whole
    sliced[0] = whole[0]
    sliced.batch = min(max(whole.batch - operation.first_image, 0), operation.images)
    sliced.first_sample += operation.first_image
    return sliced


cdef inline Py_ssize_t* count_of(const Team* team, Py_ssize_t op, Py_ssize_t owner) noexcept nogil:
    """Of the tasks that were taken from a worker's share, or for -1, of all that are done."""
    return team.counts + (owner + 1) * (team.length + APART) + op


cdef inline Py_ssize_t tasks_of_copy(const Team* team, const Operation* operation, Py_ssize_t copy) noexcept nogil:
    cdef Pass sliced
    cdef const Pass* now = pass_of(operation, &team.passes[copy], &sliced)
    return operation.kernel.tasks(operation.structs + copy * operation.kernel.size, now)


cdef Py_ssize_t count_tasks(const Team* team, Py_ssize_t op) noexcept nogil:
    cdef Py_ssize_t copy, tasks = 0
    for copy in range(team.copies):
        tasks += tasks_of_copy(team, &team.operations[op], copy)
    return tasks


cdef void run_task(const Team* team, Py_ssize_t op, Py_ssize_t number, void* scratch, bint follows) noexcept nogil:
    """An operation's tasks are those of its first copy, then those of the second, and so on."""
    cdef const Operation* operation = &team.operations[op]
    cdef Py_ssize_t copy = 0
    cdef Pass sliced
    while copy < team.copies - 1 and number >= tasks_of_copy(team, operation, copy):
        number, copy = number - tasks_of_copy(team, operation, copy), copy + 1
    cdef Task task = Task(number, pass_of(operation, &team.passes[copy], &sliced), scratch, follows and number)
    operation.kernel.run(operation.structs + copy * operation.kernel.size, &task)


cdef void run_shares(
    const Team* team, Py_ssize_t op, Py_ssize_t tasks, Py_ssize_t worker, Py_ssize_t workers
) noexcept nogil:
    """Runs the worker's own share of the tasks, and then helps the others with theirs.

    A share is the same images, or the same layer copy, from one operation to the next, so a worker mostly reads
    what is in its own cache. A count is read before it is raised, since all may read a cache line at once.
    """
    cdef Py_ssize_t turn, owner, first, size, taken, done, last = -1
    for turn in range(workers):
        owner = (worker + turn) % workers
        first = ceil_div(owner * tasks, workers)
        size, done = ceil_div((owner + 1) * tasks, workers) - first, 0
        while size and load_count(count_of(team, op, owner), ACQUIRE) < size:
            taken = fetch_and_add(count_of(team, op, owner), 1)
            if taken < size:
                run_task(team, op, first + taken, team.scratch + worker * team.scratch_bytes, first + taken == last + 1)
                last, done = first + taken, done + 1
        if done and fetch_and_add(count_of(team, op, -1), done) + done == tasks:
            return


cdef public Py_ssize_t muster(const Team* team, Py_ssize_t first, Py_ssize_t end, Py_ssize_t most) noexcept nogil:
    """Gets ready for a run of the operations from `first` up to `end`. Returns how many workers that is worth."""
    cdef Py_ssize_t op, worker, workers = 1
    for op in range(first, end if most > 1 else first):
        if count_tasks(team, op) > 1:
            workers = most
            break
    for worker in range(-1, workers):
        memset(count_of(team, first, worker), 0, (end - first) * sizeof(Py_ssize_t))
    return workers


cdef public void work(
    const Team* team, Py_ssize_t first, Py_ssize_t end, Py_ssize_t worker, Py_ssize_t workers
) noexcept nogil:
    """When it returns for one worker, the run is done, whether or not the others have come."""
    cdef Py_ssize_t op, tasks
    cdef uint64_t mode = float_mode()
    set_float_mode(mode if team.keeps_denormals else mode | FLUSH_DENORMALS)
    for op in range(first, end):
        tasks = count_tasks(team, op)
        run_shares(team, op, tasks, worker, workers)
        wait_until(count_of(team, op, -1), tasks)
    set_float_mode(mode)

# The CNN struct, the contract that every kernel keeps, and the loop that runs a list of them.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset
from posix.unistd cimport usleep

from simd cimport *


cdef extern from * nogil:
    Py_ssize_t fetch_and_add "__sync_fetch_and_add"(Py_ssize_t* counter, Py_ssize_t amount)
    Py_ssize_t load_count "__atomic_load_n"(Py_ssize_t* counter, int order)
    int ACQUIRE "__ATOMIC_ACQUIRE"


cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef struct Pass:
    # What differs from one run to the next. Everything else is fixed when a kernel is bound.
    Py_ssize_t batch
    Py_ssize_t first_sample  # of this copy's share of the batch
    uint64_t random_key
    double loss_scale  # multiplies the gradient of the loss
    double grad_scale  # multiplies the gradients in an update
    double rate
    double optimizer_steps  # including this one
    double total  # the result of a run: a summed loss, or a squared norm


@cython.final
cdef class CNNStruct:
    """One layer copy: its arena, the parameter block it computes with, and the current pass."""

    cdef readonly uint8_t[::1] arena, params
    cdef Pass now

    def __init__(self, uint8_t[::1] arena, uint8_t[::1] params):
        self.arena = arena
        self.params = params

    def set_batch(self, Py_ssize_t first_sample, Py_ssize_t batch):
        self.now.first_sample = first_sample
        self.now.batch = batch

    def set_random_key(self, uint64_t key):
        self.now.random_key = key

    def set_loss_scale(self, double scale):
        self.now.loss_scale = scale

    def set_update(self, double rate, double grad_scale, double optimizer_steps):
        self.now.rate = rate
        self.now.grad_scale = grad_scale
        self.now.optimizer_steps = optimizer_steps

    @property
    def total(self):
        return self.now.total


cdef class Kernel:
    """One operation, bound to its buffers. The keywords it is given set its public attributes.

    Its work is cut into tasks that may run in any order, on any worker. The cut depends on the
    shapes and the batch alone, which is why the number of threads never changes a result.
    """

    cdef CNNStruct cnn
    cdef Pass* now
    cdef void** peers  # this operation in every layer copy, in order
    cdef Py_ssize_t peer_count

    def __init__(self, CNNStruct cnn not None, **attributes):
        self.cnn = cnn
        self.now = &cnn.now
        for name, value in attributes.items():
            setattr(self, name, value)

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return 1

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        pass


cdef class RowKernel(Kernel):
    """A kernel on a matrix of `width` columns and `rows` rows per image. A task takes `chunk` rows."""

    cdef public Py_ssize_t rows, width, chunk

    cdef Py_ssize_t tasks(self) noexcept nogil:
        return ceil_div(self.now.batch * self.rows, self.chunk)

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        self.run_rows(task * self.chunk, min((task + 1) * self.chunk, self.now.batch * self.rows), scratch)

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        pass


cdef enum:
    SPINS = 2000  # of a waiting worker, before it offers its core to others
    YIELDS = 2000  # before it sleeps
    APART = 16  # counts between those of two workers, which keeps them off each other's cache lines


cdef void wait_until(Py_ssize_t* counter, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t tries = 0
    while load_count(counter, ACQUIRE) < count:
        tries += 1
        if tries < SPINS:
            relax()
        elif tries < SPINS + YIELDS:
            sched_yield()
        else:
            usleep(50)


@cython.final
cdef class Executor:
    """A list of operations, each with one kernel per layer copy. The copies run side by side.

    A worker goes on to the next operation once all tasks of this one are done. Unlike a barrier,
    that waits for no worker that is late or has lost its core, and makes no system call.
    """

    cdef list owners
    cdef void** kernels  # [operation][copy], borrowed from `owners`
    cdef Py_ssize_t length, copies
    cdef uint8_t[:, ::1] scratch  # a row per worker
    cdef Py_ssize_t* counts  # per operation: a row of tasks done, and for each worker one of its tasks taken

    def __init__(self, list operations, uint8_t[:, ::1] scratch):
        cdef Kernel kernel
        cdef Py_ssize_t i
        self.owners = [kernel for peers in operations for kernel in peers]
        self.length = len(operations)
        self.copies = len(operations[0]) if operations else 0
        self.scratch = scratch
        self.kernels = <void**>PyMem_Malloc(len(self.owners) * sizeof(void*))
        self.counts = <Py_ssize_t*>PyMem_Malloc((scratch.shape[0] + 1) * (self.length + APART) * sizeof(Py_ssize_t))
        if self.kernels == NULL or self.counts == NULL:
            raise MemoryError
        for i, kernel in enumerate(self.owners):
            self.kernels[i] = <void*>kernel
            kernel.peers = self.kernels + i - i % self.copies
            kernel.peer_count = self.copies

    def __dealloc__(self):
        PyMem_Free(self.kernels)
        PyMem_Free(self.counts)

    def run(self, int threads):
        self.run_range(0, self.length, threads)

    cpdef run_range(self, Py_ssize_t first, Py_ssize_t end, int threads):
        """Runs the operations from `first` up to `end`, in one parallel region and without the GIL."""
        cdef Py_ssize_t worker
        with nogil:
            threads = min(threads, self.scratch.shape[0]) if self.worth_threads(first, end) else 1
            for worker in range(-1, threads):
                memset(self.count(first, worker), 0, (end - first) * sizeof(Py_ssize_t))
            if threads == 1:
                self.work(first, end, 0, 1)
            else:
                for worker in prange(threads, num_threads=threads, schedule="static"):
                    self.work(first, end, worker, threads)

    cdef void work(self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t worker, Py_ssize_t workers) noexcept nogil:
        cdef Py_ssize_t op, tasks
        cdef uint64_t mode = float_mode()
        set_float_mode(mode | FLUSH_DENORMALS)
        for op in range(first, end):
            tasks = self.count_tasks(op)
            fetch_and_add(self.count(op, -1), self.run_shares(op, tasks, worker, workers))
            wait_until(self.count(op, -1), tasks)
        set_float_mode(mode)

    cdef Py_ssize_t run_shares(
        self, Py_ssize_t op, Py_ssize_t tasks, Py_ssize_t worker, Py_ssize_t workers
    ) noexcept nogil:
        """Runs the worker's own share of the tasks, and then helps the others with theirs. Returns how many it ran.

        A share is the same images, or the same layer copy, from one operation to the next, so a
        worker mostly reads what is in its own cache.
        """
        cdef Py_ssize_t turn, owner, task, done = 0
        for turn in range(workers):
            owner = (worker + turn) % workers
            while True:
                task = ceil_div(owner * tasks, workers) + fetch_and_add(self.count(op, owner), 1)
                if task >= ceil_div((owner + 1) * tasks, workers):
                    break
                self.run_task(op, task, &self.scratch[worker, 0])
                done += 1
        return done

    cdef inline Py_ssize_t* count(self, Py_ssize_t op, Py_ssize_t owner) noexcept nogil:
        """Of the tasks that were taken from a worker's share, or for -1, of all that are done."""
        return self.counts + (owner + 1) * (self.length + APART) + op

    cdef bint worth_threads(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t op
        for op in range(first, end):
            if self.count_tasks(op) > 1:
                return True
        return False

    cdef Py_ssize_t count_tasks(self, Py_ssize_t op) noexcept nogil:
        cdef Py_ssize_t copy, tasks = 0
        for copy in range(self.copies):
            tasks += (<Kernel>self.kernels[op * self.copies + copy]).tasks()
        return tasks

    cdef void run_task(self, Py_ssize_t op, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef void** kernel = self.kernels + op * self.copies
        cdef void** last = kernel + self.copies - 1
        while kernel < last and task >= (<Kernel>kernel[0]).tasks():
            task -= (<Kernel>kernel[0]).tasks()
            kernel += 1
        (<Kernel>kernel[0]).run(task, scratch)


def start_workers(int threads):
    """OpenMP ends the process if it cannot start a thread, so this is for while there is known to be room."""
    cdef Py_ssize_t _
    for _ in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        relax()


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    """`count` rounded up to a multiple of LANES."""
    return ceil_div(count, LANES) * LANES

# cython: language_level=3, cdivision=True
# The only C strings here are the names in a catalogue.
# cython: c_string_type=str, c_string_encoding=ascii
"""The CNN struct, and the loop that runs a list of kernels on it. It is compiled once, for every build of them."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset, strcmp
from posix.unistd cimport usleep

from time import perf_counter

import numpy as np

from simd cimport FLUSH_DENORMALS, float_mode, relax, set_float_mode

include "core/kernel.pxi"
include "core/random.pxi"
include "core/binding.pxi"
include "standalone/helpers.pxi"


cdef extern from * nogil:
    Py_ssize_t fetch_and_add "__sync_fetch_and_add"(Py_ssize_t* counter, Py_ssize_t amount)
    Py_ssize_t load_count "__atomic_load_n"(Py_ssize_t* counter, int order)
    int ACQUIRE "__ATOMIC_ACQUIRE"


cdef extern from "<sched.h>" nogil:
    int sched_yield()


@cython.final
cdef class CNNStruct:
    """A network's preallocated buffers, and the current pass of each of its layer copies."""

    cdef readonly uint8_t[::1] arena, params
    cdef readonly uint8_t[:, ::1] scratch  # a part of the arena, with a row per worker
    cdef Pass* passes
    cdef Py_ssize_t copies

    def __cinit__(self, uint8_t[::1] arena, uint8_t[::1] params, uint8_t[:, ::1] scratch, Py_ssize_t copies):
        cdef Py_ssize_t copy
        self.arena, self.params, self.scratch, self.copies = arena, params, scratch, copies
        self.passes = <Pass*>allocate(copies, sizeof(Pass))
        for copy in range(copies):
            self.passes[copy].copy, self.passes[copy].copies = copy, copies

    def __dealloc__(self):
        PyMem_Free(self.passes)

    def address(self, bint in_params, Py_ssize_t offset, Py_ssize_t nbytes):
        """Of some bytes of the arena or the parameters. A network's kernels get no pointer but these."""
        cdef uint8_t[::1] block = self.params if in_params else self.arena
        if not 0 <= offset <= offset + nbytes <= block.shape[0]:
            raise ValueError(f"{nbytes} bytes at {offset} are outside a block of {block.shape[0]}")
        return <size_t>&block[0] + offset

    def set_shares(self, Py_ssize_t first_sample, list sizes):
        """Gives each copy so many images of a batch."""
        cdef Py_ssize_t copy
        for copy in range(self.copies):
            self.passes[copy].first_sample, self.passes[copy].batch = first_sample, sizes[copy]
            first_sample += self.passes[copy].batch

    def set_random_key(self, uint64_t key):
        cdef Py_ssize_t copy
        for copy in range(self.copies):
            self.passes[copy].random_key = key

    def set_loss_scale(self, double scale):
        cdef Py_ssize_t copy
        for copy in range(self.copies):
            self.passes[copy].loss_scale = scale

    def set_update(self, double rate, double grad_scale, double optimizer_steps):
        self.passes.rate, self.passes.grad_scale, self.passes.optimizer_steps = rate, grad_scale, optimizer_steps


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


cdef struct Operation:
    const CType* kernel
    const char* structs  # one for each layer copy
    Py_ssize_t first_image, images  # of each copy's share; no images stand for all


cdef inline Pass* pass_of(const Operation* operation, Pass* whole, Pass* sliced) noexcept nogil:
    if not operation.images:
        return whole
    sliced[0] = whole[0]
    sliced.batch = min(max(whole.batch - operation.first_image, 0), operation.images)
    sliced.first_sample += operation.first_image
    return sliced


@cython.final
cdef class Executor:
    """Runs a list of operations. Each is a kernel's name, its structs for the first `copies` layer copies, and
    the range of images that it runs on, which is empty for all.

    A worker goes on to the next operation once all tasks of this one are done. Unlike a barrier,
    that waits for no worker that is late or has lost its core, and makes no system call.
    """

    cdef public bint keeps_denormals
    cdef CNNStruct cnn
    cdef list owners  # of the structs
    cdef Operation* operations
    cdef Py_ssize_t length, copies
    cdef Py_ssize_t* counts  # per operation: a row of tasks done, and for each worker one of its tasks taken

    def __cinit__(self, CNNStruct cnn not None, Catalogue catalogue not None, list operations, Py_ssize_t copies):
        cdef Py_ssize_t op
        cdef bytes structs
        self.cnn, self.owners, self.length, self.copies = cnn, operations[:], len(operations), copies
        self.operations = <Operation*>allocate(self.length, sizeof(Operation))
        self.counts = <Py_ssize_t*>allocate((cnn.scratch.shape[0] + 1) * (self.length + APART), sizeof(Py_ssize_t))
        for op in range(self.length):
            kernel, structs, images = self.owners[op]
            self.operations[op] = Operation(catalogue.find(kernel, True), structs, images.start, len(images))
            if copies > cnn.copies or len(structs) != copies * self.operations[op].kernel.size:
                raise ValueError(f"{kernel} needs a struct and a pass for each of {copies} copies")

    def __dealloc__(self):
        PyMem_Free(self.operations)
        PyMem_Free(self.counts)

    @property
    def totals(self):
        """What the last run left for each copy."""
        cdef Py_ssize_t copy
        return [self.cnn.passes[copy].total for copy in range(self.copies)]

    def run(self, int threads):
        self.run_range(0, self.length, threads)

    cpdef run_range(self, Py_ssize_t first, Py_ssize_t end, int threads):
        """Runs the operations from `first` up to `end`, in one parallel region and without the GIL."""
        cdef Py_ssize_t worker
        with nogil:
            threads = min(threads, self.cnn.scratch.shape[0]) if self.worth_threads(first, end) else 1
            for worker in range(-1, threads):
                memset(self.count(first, worker), 0, (end - first) * sizeof(Py_ssize_t))
            if threads == 1:
                self.work(first, end, 0, 1)
            else:
                for worker in prange(threads, num_threads=threads, schedule="static"):
                    self.work(first, end, worker, threads)

    def time_tasks(self, Py_ssize_t op):
        """Runs an operation on this thread, and returns the seconds of each task."""
        cdef Py_ssize_t task
        cdef uint64_t mode = float_mode()
        times = [perf_counter()]
        for task in range(self.count_tasks(op)):
            set_float_mode(mode | FLUSH_DENORMALS)
            self.run_task(op, task, &self.cnn.scratch[0, 0], False)
            set_float_mode(mode)
            times.append(perf_counter())
        return np.diff(times)

    cdef void work(self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t worker, Py_ssize_t workers) noexcept nogil:
        cdef Py_ssize_t op, tasks
        cdef uint64_t mode = float_mode()
        set_float_mode(mode if self.keeps_denormals else mode | FLUSH_DENORMALS)
        for op in range(first, end):
            tasks = self.count_tasks(op)
            self.run_shares(op, tasks, worker, workers)
            wait_until(self.count(op, -1), tasks)
        set_float_mode(mode)

    cdef void run_shares(self, Py_ssize_t op, Py_ssize_t tasks, Py_ssize_t worker, Py_ssize_t workers) noexcept nogil:
        """Runs the worker's own share of the tasks, and then helps the others with theirs.

        A share is the same images, or the same layer copy, from one operation to the next, so a worker mostly reads
        what is in its own cache. A count is read before it is raised, since all may read a cache line at once.
        """
        cdef Py_ssize_t turn, owner, first, size, taken, done, last = -1
        for turn in range(workers):
            owner = (worker + turn) % workers
            first = ceil_div(owner * tasks, workers)
            size, done = ceil_div((owner + 1) * tasks, workers) - first, 0
            while size and load_count(self.count(op, owner), ACQUIRE) < size:
                taken = fetch_and_add(self.count(op, owner), 1)
                if taken < size:
                    self.run_task(op, first + taken, &self.cnn.scratch[worker, 0], first + taken == last + 1)
                    last, done = first + taken, done + 1
            if done and fetch_and_add(self.count(op, -1), done) + done == tasks:
                return

    cdef inline Py_ssize_t* count(self, Py_ssize_t op, Py_ssize_t owner) noexcept nogil:
        """Of the tasks that were taken from a worker's share, or for -1, of all that are done."""
        return self.counts + (owner + 1) * (self.length + APART) + op

    cdef bint worth_threads(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t op
        for op in range(first, end):
            if self.count_tasks(op) > 1:
                return True
        return False

    cdef inline Py_ssize_t tasks_of_copy(self, const Operation* operation, Py_ssize_t copy) noexcept nogil:
        cdef Pass sliced
        cdef const Pass* now = pass_of(operation, &self.cnn.passes[copy], &sliced)
        return operation.kernel.tasks(operation.structs + copy * operation.kernel.size, now)

    cdef Py_ssize_t count_tasks(self, Py_ssize_t op) noexcept nogil:
        cdef Py_ssize_t copy, tasks = 0
        for copy in range(self.copies):
            tasks += self.tasks_of_copy(&self.operations[op], copy)
        return tasks

    cdef void run_task(self, Py_ssize_t op, Py_ssize_t number, void* scratch, bint follows) noexcept nogil:
        """An operation's tasks are those of its first copy, then those of the second, and so on."""
        cdef const Operation* operation = &self.operations[op]
        cdef Py_ssize_t copy = 0
        cdef Pass sliced
        while copy < self.copies - 1 and number >= self.tasks_of_copy(operation, copy):
            number, copy = number - self.tasks_of_copy(operation, copy), copy + 1
        cdef Task task = Task(number, pass_of(operation, &self.cnn.passes[copy], &sliced), scratch, follows and number)
        operation.kernel.run(operation.structs + copy * operation.kernel.size, &task)


def start_workers(int threads):
    """OpenMP ends the process if it cannot start a thread, so this is for while there is known to be room."""
    cdef Py_ssize_t _
    for _ in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        relax()


cdef void* allocate(Py_ssize_t count, Py_ssize_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count, size)
    if memory == NULL:
        raise MemoryError
    return memory

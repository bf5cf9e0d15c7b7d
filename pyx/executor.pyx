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

from time import perf_counter

import numpy as np

include "core/kernel.pxi"
include "core/random.pxi"
include "running/binding.pxi"
include "running/team.pxi"
include "running/step.pxi"
include "standalone/helpers.pxi"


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

    def share_batch(self, Py_ssize_t batch, Py_ssize_t first_sample):
        share_batch(self.passes, batch, first_sample)

    def draw_masks(self, uint64_t stream, uint64_t step, uint64_t earlier_passes):
        draw_masks(self.passes, stream, step, earlier_passes)

    def scale_loss(self, double scale, double divisor):
        scale_loss(self.passes, scale, divisor)

    def judge_update(self, tuple limits, double rate, double optimizer_steps):
        """Gets ready for the update, or else says why it must not happen."""
        cdef UpdateLimits given = UpdateLimits(limits[0], limits[1], limits[2], limits[3], limits[4], limits[5])
        cdef Verdict verdict = judge_update(&given, self.passes, rate, optimizer_steps)
        if verdict == OVERFLOWS:
            norm = sqrt(self.passes.total) * self.passes.grad_scale
            dtype = "float32" if given.largest < 1e39 else "float64"
            return f"a rate of {rate:.3g} and gradients of {norm:.3g} would overflow {dtype}"
        return "a gradient or batch statistic is not finite" if verdict == NOT_FINITE else None


@cython.final
cdef class Executor:
    """Runs a list of operations. Each is a kernel's name, its structs for the first `copies` layer copies, and
    the range of images that it runs on, which is empty for all.
    """

    cdef CNNStruct cnn
    cdef list owners  # of the structs
    cdef Operation* operations
    cdef Team team

    def __cinit__(
        self, CNNStruct cnn not None, Catalogue catalogue not None, list operations, Py_ssize_t copies,
        bint keeps_denormals=False,
    ):
        cdef Py_ssize_t op, length = len(operations), workers = cnn.scratch.shape[0]
        cdef bytes structs
        self.cnn, self.owners = cnn, operations[:]
        self.operations = <Operation*>allocate(length, sizeof(Operation))
        cdef Py_ssize_t* counts = <Py_ssize_t*>allocate((workers + 1) * (length + APART), sizeof(Py_ssize_t))
        self.team = Team(
            self.operations, cnn.passes, length, copies, counts, NULL, cnn.scratch.strides[0], keeps_denormals
        )
        self.team.scratch = &cnn.scratch[0, 0]
        for op in range(length):
            kernel, structs, images = self.owners[op]
            self.operations[op] = Operation(catalogue.find(kernel, True), structs, images.start, len(images))
            if copies > cnn.copies or len(structs) != copies * self.operations[op].kernel.size:
                raise ValueError(f"{kernel} needs a struct and a pass for each of {copies} copies")

    def __dealloc__(self):
        PyMem_Free(self.operations)
        PyMem_Free(self.team.counts)

    @property
    def total(self):
        return total_of(self.team.passes, self.team.copies)

    def run(self, int threads):
        self.run_range(0, self.team.length, threads)

    cpdef run_range(self, Py_ssize_t first, Py_ssize_t end, int threads):
        """Runs the operations from `first` up to `end`, in one parallel region and without the GIL."""
        cdef Py_ssize_t worker
        with nogil:
            threads = muster(&self.team, first, end, min(threads, self.cnn.scratch.shape[0]))
            if threads == 1:
                work(&self.team, first, end, 0, 1)
            else:
                for worker in prange(threads, num_threads=threads, schedule="static"):
                    work(&self.team, first, end, worker, threads)

    def time_tasks(self, Py_ssize_t op):
        """Runs an operation on this thread, and returns the seconds of each task."""
        cdef Py_ssize_t task
        cdef uint64_t mode = float_mode()
        times = [perf_counter()]
        for task in range(count_tasks(&self.team, op)):
            set_float_mode(mode | FLUSH_DENORMALS)
            run_task(&self.team, op, task, self.team.scratch, False)
            set_float_mode(mode)
            times.append(perf_counter())
        return np.diff(times)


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

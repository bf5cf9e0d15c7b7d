# What a kernel is. The kernels and the executor both include this.
#
# The kernel `Name` is a public struct of its arguments, and two public functions that touch no Python object:
#
#   Py_ssize_t Name_tasks(const Name* k, const Pass* now)   how many tasks its work is cut into
#   void Name_run(const Name* k, const Task* task)          does one of them
#
# Tasks run in any order, on any worker. What they sum is cut by the shapes and the batch alone, which is why
# the number of threads never changes a result.
#
# The struct is the only declaration of the arguments: write_catalogue.py reads it, and binding checks against it.
# A pointer without `const` is one that the kernel writes through. A field whose comment starts with "optional"
# may be bound to None, which gives zeros. The fields of a struct named `base` count as the kernel's own.

cdef public struct Pass:
    # What differs from one run to the next. Everything else is fixed when a kernel is bound.
    # A kernel's struct and its pass are both entry `copy` of an array, which is how it finds the other layer copies.
    Py_ssize_t copy, copies
    Py_ssize_t batch  # this copy's share
    Py_ssize_t first_sample  # of that share
    uint64_t random_key
    double loss_scale  # multiplies the gradient of the loss
    double grad_scale  # multiplies the gradients in an update
    double rate
    double optimizer_steps  # including this one
    double total  # the result of a run: a summed loss, or a squared norm


cdef public struct Task:
    Py_ssize_t number
    Pass* now
    void* scratch  # the worker's own
    bint follows  # the scratch is as the task with the number before left it


cdef public struct Field:
    # In the catalogue: a field of a struct, or a member of an enum.
    const char* name
    const CType* type
    Py_ssize_t offset  # or the member's value
    bint is_pointer, is_written, is_optional
    Py_ssize_t length  # of an array, which is bound to a list of at most so many; otherwise 0


cdef public struct CType:
    # An entry of the catalogue.
    const char* name
    char kind  # i, u or f for a number as in NumPy, b for a flag, e for an enum, s for a struct
    Py_ssize_t size
    const Field* fields
    Py_ssize_t field_count
    Py_ssize_t (*tasks)(const void* k, const Pass* now) noexcept nogil  # NULL unless it is a kernel
    void (*run)(const void* k, const Task* task) noexcept nogil


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b

# What the engine does between programs. It is the same on every instruction set, so it is part of the executor.

def next_key(uint64_t key, uint64_t counter):
    return mix_keys(key, counter)


def copy_bytes(uint8_t[::1] target, const uint8_t[::1] source):
    """How state moves between layer copies."""
    if target.shape[0] != source.shape[0]:
        raise ValueError(f"cannot copy {source.shape[0]} bytes to a buffer of {target.shape[0]}")
    if source.shape[0] and &target[0] != &source[0]:
        with nogil:
            memcpy(&target[0], &source[0], source.shape[0])


def weigh_labels(const double[::1] labels, double ignored, const double[::1] class_weights):
    """The total weight of the labels that count, and the place of the first that is no class, or -1."""
    cdef Py_ssize_t i, wrong = -1
    cdef double total = 0
    with nogil:
        for i in range(labels.shape[0]):
            if labels[i] == ignored:
                continue
            if not 0 <= labels[i] < class_weights.shape[0] or labels[i] != <Py_ssize_t>labels[i]:
                wrong = i
                break
            total += class_weights[<Py_ssize_t>labels[i]]
    return total, wrong

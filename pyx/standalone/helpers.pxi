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


def weigh_labels(weighing, const double[::1] labels):
    """What they add to the divisor, and the place of the first that is wrong, or -1. See `Weighing`."""
    cdef const double[::1] weights = weighing.class_weights
    cdef Weighing given = Weighing(
        BOXES if weighing.kind == "BOXES" else CLASSES, weighing.size, weighing.classes, weighing.per_image,
        weighing.ignored, NULL,
    )
    if weights is not None:
        given.class_weights = &weights[0]
    cdef double divisor = 0
    cdef Py_ssize_t wrong = -1
    if labels.shape[0]:
        with nogil:
            wrong = weigh(&given, &labels[0], labels.shape[0] // given.size, &divisor)
    return divisor, wrong


STAGE_KINDS = {"CONSTANT": CONSTANT, "STEPS": STEPS, "COSINE": COSINE, "ONE_CYCLE": ONE_CYCLE, "WARMUP": WARMUP}


def rate_at(stages, double step):
    cdef double rate = 0
    cdef Stage stage
    for kind, highest, steps, gamma in stages:
        stage = Stage(STAGE_KINDS[kind], highest, steps, gamma)
        rate = rate_after(&stage, rate, step)
    return rate

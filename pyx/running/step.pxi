# All that a training step decides between its programs, for Python and for an exported library.

from libc.math cimport M_PI, cos, floor, isfinite, pow, sqrt


cdef public void share_batch(Pass* passes, Py_ssize_t batch, Py_ssize_t first_sample) noexcept nogil:
    """The layer copies' shares differ by one image at most, and may be empty."""
    cdef Py_ssize_t copy, first
    for copy in range(passes.copies):
        first = ceil_div(batch * copy, passes.copies)
        passes[copy].first_sample = first_sample + first
        passes[copy].batch = ceil_div(batch * (copy + 1), passes.copies) - first


cdef public void draw_masks(Pass* passes, uint64_t stream, uint64_t step, uint64_t earlier_passes) noexcept nogil:
    cdef Py_ssize_t copy
    for copy in range(passes.copies):
        passes[copy].random_key = mix_keys(mix_keys(stream, step), earlier_passes)


cdef public void scale_loss(Pass* passes, double scale, double divisor) noexcept nogil:
    cdef Py_ssize_t copy
    for copy in range(passes.copies):
        passes[copy].loss_scale = scale / divisor if divisor else 0


cdef public double total_of(const Pass* passes, Py_ssize_t copies) noexcept nogil:
    """The loss or squared norm that the last run left."""
    cdef Py_ssize_t copy
    cdef double total = 0
    for copy in range(copies):
        total += passes[copy].total
    return total


# Targets

cdef public enum TargetKind:
    VALUES
    CLASSES
    BOXES  # rows of class, x, y, width and height


cdef public struct Weighing:
    # What a loss asks of its targets, and how much they add to its divisor.
    TargetKind kind
    Py_ssize_t size, classes  # `size` values per image
    double per_image  # or 0, if the labels say how much
    double ignored
    const double* class_weights


cdef inline bint is_class(double label, Py_ssize_t classes) noexcept nogil:
    return 0 <= label < classes and label == <Py_ssize_t>label


cdef inline bint is_box(const double* row, Py_ssize_t classes) noexcept nogil:
    return is_class(row[0], classes) and 0 <= row[1] <= 1 and 0 <= row[2] <= 1 and 0 < row[3] <= 1 and 0 < row[4] <= 1


cdef public Py_ssize_t weigh(
    const Weighing* weighing, const double* labels, Py_ssize_t images, double* divisor
) noexcept nogil:
    """Returns the place of the first wrong label, or -1. It does not look at values."""
    cdef Py_ssize_t i, image, boxes
    cdef double total = 0
    for i in range(images * weighing.size if weighing.kind == CLASSES else 0):
        if labels[i] != weighing.ignored:
            if not is_class(labels[i], weighing.classes):
                return i
            total += weighing.class_weights[<Py_ssize_t>labels[i]]
    for image in range(images if weighing.kind == BOXES else 0):
        boxes = 0
        for i in range(image * weighing.size, (image + 1) * weighing.size, 5):
            if labels[i] != weighing.ignored:
                if not is_box(labels + i, weighing.classes):
                    return i
                boxes += 1
        total += max(boxes, 1)
    divisor[0] = images * weighing.per_image if weighing.per_image else total
    return -1


# The rate

cdef public enum StageKind:
    CONSTANT
    STEPS
    COSINE
    ONE_CYCLE
    WARMUP  # scales the rate of the stage before it


cdef public struct Stage:
    # A schedule is one of these for itself, and one for each warm-up around it.
    StageKind kind
    double rate, steps, gamma


cdef inline double ease(double start, double end, double progress) noexcept nogil:
    return end + (start - end) * (1 + cos(M_PI * min(progress, 1))) / 2


cdef public double rate_after(const Stage* stage, double rate, double step) noexcept nogil:
    cdef double top = 0.3 * stage.steps - 1, first = stage.rate / 25
    if stage.kind == WARMUP:
        return rate * min((step + 1) / stage.steps, 1)
    if stage.kind == STEPS:
        return stage.rate * pow(stage.gamma, floor(step / stage.steps))
    if stage.kind == COSINE:
        return ease(stage.rate, 0, step / stage.steps)
    if stage.kind == ONE_CYCLE and step < top:
        return ease(first, stage.rate, step / top)
    if stage.kind == ONE_CYCLE:
        return ease(stage.rate, first / 1e4, (step - top) / (stage.steps - 1 - top))
    return stage.rate


# The update

cdef public struct UpdateLimits:
    double clip_norm  # or 0
    double rate_scale, weight_decay  # the highest of any parameter
    double gain  # of the average of the gradients
    double square_share  # of a new gradient in the average of their squares, or 0 if there is none
    double largest  # number of the dtype


cdef public enum Verdict:
    APPLY
    NOT_FINITE
    OVERFLOWS


cdef public Verdict judge_update(const UpdateLimits* limits, Pass* now, double rate, double steps) noexcept nogil:
    """After the check, whose total is the gradients' squared norm. Readies the pass for the optimizer's `steps`th."""
    cdef double norm = sqrt(now.total), highest = rate * limits.rate_scale, gradient, reached
    if not isfinite(norm):
        return NOT_FINITE
    now.grad_scale = min(limits.clip_norm / (norm + 1e-6), 1) if limits.clip_norm else 1
    now.rate, now.optimizer_steps = rate, steps
    # About the largest value that the update computes.
    if limits.square_share:
        gradient = max(norm * now.grad_scale, limits.weight_decay, 1)
        reached = gradient * max(gradient * limits.square_share, highest * limits.gain)
    else:
        reached = max(highest, 1) * max(norm * now.grad_scale * limits.gain, limits.weight_decay, 1)
    return OVERFLOWS if reached > limits.largest else APPLY

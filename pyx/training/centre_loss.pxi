# The loss of a detector that marks the centres of boxes. `CentreLoss` in losses/centres.py says what it is.

cdef enum:
    BOX_CHANNELS = 4  # in front of the classes: the way to the centre, and the logarithms of the sides, all in cells
    LABEL_SIZE = 5  # class, x, y, width, height


cdef public struct CentreLoss:
    # A task takes one image. Its scratch has a Claim for each cell, a sum for each box, and the wanted map.
    Loss base
    const double* labels  # `most` for each image, in shares of its sides; the class of an empty one is negative
    Py_ssize_t cols, most
    real spread  # of a bell, in shares of its box


cdef struct Claim:
    # The box that a cell learns to give, and how much it counts for that box.
    Py_ssize_t box
    double weight


cdef public Py_ssize_t CentreLoss_tasks(const CentreLoss* k, const Pass* now) noexcept nogil:
    return now.batch


cdef inline double bounded(double value, double low, double high) noexcept nogil:
    """A NaN becomes `low`."""
    return (value if value < high else high) if value > low else low


cdef void draw_bell(
    const CentreLoss* k, const double* label, Py_ssize_t box, real* wanted, Claim* claims
) noexcept nogil:
    """The centre's cell gets 2, to tell it from the cells that are only let off."""
    cdef Py_ssize_t cols = k.cols, rows = k.base.rows.per_image // cols, row, col, cell
    cdef Py_ssize_t x = <Py_ssize_t>bounded(label[1] * cols, 0, cols - 1)
    cdef Py_ssize_t y = <Py_ssize_t>bounded(label[2] * rows, 0, rows - 1)
    cdef double across = bounded(k.spread * label[3] * cols, 0.5, cols), weight
    cdef double down = bounded(k.spread * label[4] * rows, 0.5, rows)
    cdef Py_ssize_t wide = <Py_ssize_t>(3 * across), high = <Py_ssize_t>(3 * down)
    cdef real* channel = wanted + BOX_CHANNELS + <Py_ssize_t>label[0]
    for row in range(max(y - high, 0), min(y + high + 1, rows)):
        for col in range(max(x - wide, 0), min(x + wide + 1, cols)):
            cell = row * cols + col
            weight = exp(-((col - x) * (col - x) / (across * across) + (row - y) * (row - y) / (down * down)) / 2)
            channel[cell * k.base.rows.width] = max(<double>channel[cell * k.base.rows.width], weight)
            if weight > claims[cell].weight:
                claims[cell] = Claim(box, weight)
    channel[(y * cols + x) * k.base.rows.width] = 2


cdef double miss_of_centres(const CentreLoss* k, Py_ssize_t first, const real* wanted, real scale) noexcept nogil:
    cdef Py_ssize_t i, size = k.base.rows.per_image * k.base.rows.width
    cdef vec x, target, up, down, yes, no, positive, negative, slope
    cdef double loss = 0
    for i from 0 <= i < size by LANES:
        x, target = mload(k.base.x + first + i, size - i), vload_part(wanted + i, size - i)
        up, down, yes, no = softplus(x), softplus(-x), sigmoid(x), sigmoid(-x)
        positive = vselect(vless(vsplat(1), target), no * no, vzero())
        negative = vmax(vsplat(1) - target, vzero())
        negative = negative * negative * negative * negative * yes * yes
        loss += vsum(vselect(vfirst(size - i), positive * down + negative * up, vzero()))
        if k.base.y:
            slope = negative * (yes + no * up * vsplat(2)) - positive * (no + yes * down * vsplat(2))
            mstore(k.base.y + first + i, slope * scale, size - i)
    return loss


cdef double miss_of_box(
    const CentreLoss* k, Py_ssize_t at, Py_ssize_t cell, const double* label, double weight, real scale
) noexcept nogil:
    cdef Py_ssize_t sides[2]
    cdef Py_ssize_t places[2]
    cdef Py_ssize_t c
    cdef double side, error, factor, loss = 0
    sides[0], sides[1] = k.cols, k.base.rows.per_image // k.cols
    places[0], places[1] = cell % k.cols, cell // k.cols
    for c in range(BOX_CHANNELS):
        side = bounded(label[3 + c % 2] * sides[c % 2], 0.25, 1e9)
        error = mget(k.base.x + at + c) - (label[1 + c] * sides[c] - places[c] - 0.5 if c < 2 else log(side))
        factor = weight * (2 / max(side, 1.0) if c < 2 else 1)
        loss += factor * fabs(error)
        if k.base.y:
            mset(k.base.y + at + c, scale * factor * ((error > 0) - (error < 0)))
    return loss


cdef public void CentreLoss_run(const CentreLoss* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t cells = k.base.rows.per_image, width = k.base.rows.width, first = task.number * cells * width
    cdef const double* labels = k.labels + task.number * k.most * LABEL_SIZE
    cdef Claim* claims = <Claim*>task.scratch
    cdef double* claimed = <double*>(claims + cells)
    cdef real* wanted = <real*>(claimed + k.most)
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef Py_ssize_t box, cell, c
    cdef double loss, weight
    memset(task.scratch, 0, <char*>(wanted + cells * width) - <char*>task.scratch)
    for box in range(k.most):
        if 0 <= labels[box * LABEL_SIZE] < width - BOX_CHANNELS:
            draw_bell(k, labels + box * LABEL_SIZE, box, wanted, claims)
    for cell in range(cells):
        claimed[claims[cell].box] += claims[cell].weight
        for c in range(BOX_CHANNELS):
            wanted[cell * width + c] = 1  # which counts for nothing
    loss = miss_of_centres(k, first, wanted, scale)
    for cell in range(cells):
        if claims[cell].weight:
            box = claims[cell].box
            weight = claims[cell].weight / claimed[box]
            loss += miss_of_box(k, first + cell * width, cell, labels + box * LABEL_SIZE, weight, scale)
    k.base.sums[task.number] = loss

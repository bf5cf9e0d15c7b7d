# From a detector's output to boxes: decoding, and the suppression of those that overlap a better one of their class.

cdef public enum BoxForm:
    CENTRES  # [4 + classes][rows][cols], as centre_loss.pxi has them
    YOLO_V8  # [4 + classes][anchor]: a centre and a size in pixels, and probabilities
    YOLO_V5  # [anchor][5 + classes]: the same, with the probability of any object in between


cdef public struct FoundBox:
    real left, top, right, bottom  # in the input's pixels
    real score, label


cdef public struct FindBoxes:
    # One task, for one image's output in its public layout. The best boxes end up at the start of `boxes`.
    const real* x
    FoundBox* boxes  # room for every anchor, or for each class and every block of 2×2 cells
    Py_ssize_t* count
    BoxForm form
    Py_ssize_t classes, rows, cols, most  # anchors are one row
    real cell_width, cell_height, threshold, overlap


cdef public Py_ssize_t FindBoxes_tasks(const FindBoxes* k, const Pass* now) noexcept nogil:
    return 1


cdef inline FoundBox box_around(real x, real y, real width, real height, real score, Py_ssize_t label) noexcept nogil:
    return FoundBox(x - width / 2, y - height / 2, x + width / 2, y + height / 2, score, label)


cdef Py_ssize_t decode_anchors(const FindBoxes* k) noexcept nogil:
    """Each stands for its likeliest class."""
    cdef bint is_v5 = k.form == YOLO_V5
    cdef Py_ssize_t step = 1 if is_v5 else k.cols, first = 4 + is_v5, count = 0, anchor, c, label
    cdef const real* x
    cdef real score
    for anchor in range(k.cols):
        x, label = k.x + anchor * (first + k.classes if is_v5 else 1), 0
        for c in range(1, k.classes):
            if x[(first + c) * step] > x[(first + label) * step]:
                label = c
        score = x[(first + label) * step] * (x[4] if is_v5 else 1)
        if score > k.threshold:
            k.boxes[count] = box_around(x[0], x[step], x[2 * step], x[3 * step], score, label)
            count += 1
    return count


cdef inline bint is_peak(const FindBoxes* k, const real* plane, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    """Of equal neighbours, the first one is."""
    cdef Py_ssize_t i, j, cell = row * k.cols + col
    for i in range(max(row - 1, 0), min(row + 2, k.rows)):
        for j in range(i * k.cols + max(col - 1, 0), i * k.cols + min(col + 2, k.cols)):
            if plane[j] > plane[cell] or (plane[j] == plane[cell] and j < cell):
                return False
    return True


cdef Py_ssize_t decode_centres(const FindBoxes* k) noexcept nogil:
    cdef Py_ssize_t cells = k.rows * k.cols, count = 0, label, cell
    cdef double least = log(k.threshold / (1.0 - k.threshold))
    cdef const real* plane
    for label in range(k.classes):
        plane = k.x + (BOX_CHANNELS + label) * cells
        for cell in range(cells):
            if plane[cell] > least and is_peak(k, plane, cell // k.cols, cell % k.cols):
                k.boxes[count] = box_around(
                    (cell % k.cols + 0.5 + k.x[cell]) * k.cell_width,
                    (cell // k.cols + 0.5 + k.x[cells + cell]) * k.cell_height,
                    exp(bounded(k.x[2 * cells + cell], -20, 20)) * k.cell_width,
                    exp(bounded(k.x[3 * cells + cell], -20, 20)) * k.cell_height,
                    1 / (1 + exp(-plane[cell])),
                    label,
                )
                count += 1
    return count


cdef inline real overlap_of(const FoundBox* a, const FoundBox* b) noexcept nogil:
    """The intersection over the union."""
    cdef real width = min(a.right, b.right) - max(a.left, b.left), height = min(a.bottom, b.bottom) - max(a.top, b.top)
    cdef real areas = (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top)
    return width * height / (areas - width * height) if width > 0 and height > 0 else 0


cdef public void FindBoxes_run(const FindBoxes* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t count = decode_centres(k) if k.form == CENTRES else decode_anchors(k), kept = 0, best, left, i
    cdef FoundBox* boxes = k.boxes
    cdef FoundBox winner
    while kept < min(count, k.most):
        best = kept
        for i in range(kept + 1, count):
            if boxes[i].score > boxes[best].score:
                best = i
        winner = boxes[best]
        memmove(boxes + kept + 1, boxes + kept, (best - kept) * sizeof(FoundBox))  # so that equals keep their order
        boxes[kept] = winner
        kept += 1
        left = kept
        for i in range(kept, count):
            if boxes[i].label != winner.label or not overlap_of(&winner, boxes + i) > k.overlap:
                boxes[left] = boxes[i]
                left += 1
        count = left
    k.count[0] = kept

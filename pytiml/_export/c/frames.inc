/* From a camera's frame to an input, and from a detector's output back to the frame. */

static int place(struct Frame *frame, struct Span *across, struct Span *down) {
    return frame->height > 0 && frame->width > 0 && find_spans(&framing, frame, across, down);
}

int model_prepare(const model_frame *given, float *x) {
    if (!is_aligned(given, sizeof(void *)) || !given->bytes || !is_aligned(x, sizeof *x)) return MODEL_BAD_POINTER;
    ptrdiff_t channels = given->channels, row_bytes = given->width * channels;
    struct Frame frame = {given->bytes, given->height, given->width, channels, given->stride, channels, given->bgr != 0};
    struct Span across, down;
    if (!frame.stride) frame.stride = row_bytes;
    if ((channels != 1 && channels != 3 && channels != 4) || frame.stride < row_bytes || !place(&frame, &across, &down))
        return MODEL_BAD_FRAME;
    resize_into_input(&framing, frame, across, down, x);
    return MODEL_NO_ERROR;
}

#if MODEL_FINDS_BOXES
int model_find_boxes(model *m, const float *y, const model_frame *given, model_box *boxes, int *count) {
    if (!is_instance(m) || !is_aligned(y, sizeof *y) || (uintptr_t)given % sizeof(void *) ||
        !is_aligned(boxes, sizeof(float)) || !is_aligned(count, sizeof *count))
        return MODEL_BAD_POINTER;
    struct Span across = {0, framing.cols, 0, 0, framing.cols}, down = {0, framing.rows, 0, 0, framing.rows};
    if (given && !place(&(struct Frame){.height = given->height, .width = given->width}, &across, &down))
        return MODEL_BAD_FRAME;
    for (size_t i = 0; i < predict_outputs[0].size; i++)
        if (!isfinite(y[i])) return MODEL_NOT_FINITE;

    uint8_t *block = (uint8_t *)m;
    memcpy(&m->words[BOXES_READ_WORD], &y, sizeof y);
    run(m, find_boxes);
    *count = *(ptrdiff_t *)(block + FOUND_COUNT);
    for (int i = 0; i < *count; i++) {
        const float *box = (const float *)(block + FOUND_BOXES) + 6 * i; /* a FoundBox of boxes.pxi */
        boxes[i] = (model_box){unframed(&across, box[0]), unframed(&down, box[1]), unframed(&across, box[2]),
                               unframed(&down, box[3]), box[4], box[5]};
    }
    return MODEL_NO_ERROR;
}
#endif

/* A training step. It runs the programs in order, and step.pxi makes each decision between them, as it does for Python. */

/* Classes and boxes become doubles, as in Python. */
static void write_targets(model *m, const struct term *term, const void *targets) {
    const struct port *port = &term->targets;
    EACH_IMAGE(m, copy, row, image) {
        size_t first = image * MODEL_TARGET_SIZE + port->first;
        const int32_t *classes = (const int32_t *)targets + first;
        const float *values = (const float *)targets + first;
        void *staged = address_of(m, port->place, copy);
        if (term->weighing.kind == VALUES)
            memcpy((float *)staged + row * port->size, values, port->size * sizeof *values);
        else
            for (size_t i = 0; i < port->size; i++)
                ((double *)staged)[row * port->size + i] = term->weighing.kind == CLASSES ? (double)classes[i] : values[i];
    }
}

static int are_chances(const struct port *port, const float *targets, int images) {
    for (int image = 0; image < images; image++)
        for (size_t i = 0; i < port->size; i++) {
            float value = targets[(size_t)image * MODEL_TARGET_SIZE + port->first + i];
            if (value < 0 || value > 1) return 0;
        }
    return 1;
}

/* Returns -1 if a target is wrong. */
static double divisor_of(model *m, const struct term *term, const void *targets, int images) {
    double divisor = 0, part = 0;
    if (term->takes_chances && !are_chances(&term->targets, targets, images)) return -1;
    for (int first = 0; first < images; first += MICRO_BATCH) {
        double of_slice = 0;
        share_slice(m, images, first);
        write_targets(m, term, targets);
        for (ptrdiff_t copy = 0; copy < COPIES; copy++) {
            if (weigh(&term->weighing, address_of(m, term->targets.place, copy), m->passes[copy].batch, &part) >= 0)
                return -1;
            of_slice += part;
        }
        divisor += of_slice;
    }
    return divisor;
}

static double rate_now(const model *m) {
    double rate = 0;
    for (ptrdiff_t i = 0; i < COUNT(stages); i++)
        rate = rate_after(&stages[i], rate, m->step > SCHEDULE_START ? m->step - SCHEDULE_START : 0);
    return m->rate < 0 ? rate : m->rate;
}

static int refuse_step(model *m) {
    memset((uint8_t *)m + SUMS, 0, SUMS_BYTES);
    return MODEL_NOT_FINITE;
}

int model_train_step(model *m, const float *x, const void *targets, int images, float *loss) {
    if (!is_instance(m) || !is_aligned(x, sizeof *x) || !is_aligned(targets, 4) || (uintptr_t)loss % sizeof *loss)
        return MODEL_BAD_POINTER;
    if (images < 1 || images > MODEL_MAX_BATCH) return MODEL_BAD_BATCH;

    double divisor = 0, total = 0;
    for (const struct term *term = terms; term < terms + COUNT(terms); term++) {
        if ((divisor = divisor_of(m, term, targets, images)) < 0) return MODEL_BAD_TARGET;
        for (ptrdiff_t copy = 0; IS_SUM && copy < COPIES; copy++)
            *(double *)address_of(m, term->factor, copy) = divisor ? term->weight / divisor : 0;
    }
    if (IS_SUM) divisor = 1; /* each term's own is in its factor */
    scale_loss(m->passes, 1, divisor);
    draw_masks(m->passes, STREAM, m->step, m->step == FIRST_STEP ? EARLIER_PASSES : 0);
    for (int first = 0; first < images; first += MICRO_BATCH) {
        share_slice(m, images, first);
        for (const struct term *term = terms; term < terms + COUNT(terms); term++) write_targets(m, term, targets);
        write_inputs(m, accumulate_inputs, x);
        run(m, accumulate);
        total += total_of(m->passes, COPIES);
    }
    if (!isfinite(total)) return refuse_step(m);

    run(m, check);
    if (judge_update(&limits, m->passes, rate_now(m), m->optimizer_steps + 1) != APPLY) return refuse_step(m);
    run(m, update);
    run(m, refresh_learned);
    m->step++, m->optimizer_steps++;
    if (loss) *loss = divisor ? total / divisor : 0;
    return MODEL_NO_ERROR;
}

int64_t model_steps(const model *m) { return is_instance(m) ? m->step : -1; }

int model_set_rate(model *m, double rate) {
    if (!is_instance(m)) return MODEL_BAD_POINTER;
    if (!isfinite(rate) || rate < 0) return MODEL_BAD_RATE;
    m->rate = rate;
    return MODEL_NO_ERROR;
}

/* An instance: its block, how it starts, and how it predicts. */

struct pool {
    pthread_t threads[MODEL_MAX_THREADS];
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    ptrdiff_t started, numbered, round, finished;
    int stops;
};

/* The block starts with this. Then come the parameters that learn, and the arena. */
struct model {
    const model *self; /* a block that was moved or never started lacks it */
    struct Team team;
    struct Pass passes[COPIES];
    struct Operation operations[OPERATIONS];
    ptrdiff_t counts[(MODEL_MAX_THREADS + 1) * (OPERATIONS + APART)];
    uint64_t words[COUNT(words)];

    struct program running;
    int workers, is_running, has_worked;
    model_runner *runner;
    void *context;
    struct pool pool;

    int64_t step, optimizer_steps;
    double rate; /* or -1 for the schedule's */
};
_Static_assert(sizeof(ptrdiff_t) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "it needs a 64-bit little-endian target");
_Static_assert(sizeof(struct model) <= HEAD_BYTES, "the plan leaves too little room for an instance");

static void start_learning(model *m);

const char *model_message(int code) {
    switch (code) {
    case MODEL_NO_ERROR: return "no error";
    case MODEL_BAD_POINTER: return "a pointer is null or misaligned, or the instance is not from model_init";
    case MODEL_TOO_SMALL: return "the memory is smaller than the header says it must be";
    case MODEL_WRONG_PROCESSOR: return "this processor lacks the instruction set " MODEL_ISA ", which the export is for";
    case MODEL_BAD_BATCH: return "the number of images must be from 1 to MODEL_MAX_BATCH";
    case MODEL_BAD_TARGET: return "a label or another target is out of range";
    case MODEL_NOT_FINITE: return "a loss, gradient, update or output is not finite";
    case MODEL_BAD_RATE: return "a learning rate must be finite and at least 0";
    case MODEL_DAMAGED: return "the saved buffer is damaged or cut short, or is the start of a larger network's";
    case MODEL_OTHER_NETWORK: return "the saved buffer is that of another network or optimizer";
    case MODEL_BAD_FRAME: return "a frame needs 1, 3 or 4 channels and a stride that holds a row, and shrinks 500 times at most";
    case MODEL_BAD_WORKERS: return "there must be a worker at least, and model_work takes the number that the runner got";
    case MODEL_NO_THREAD: return "the system would not start a thread";
    default: return "that is not an error code";
    }
}

const char *model_class_name(int label) { return label >= 0 && label < COUNT(class_names) ? class_names[label] : NULL; }

static int is_aligned(const void *pointer, size_t bytes) { return pointer && (uintptr_t)pointer % bytes == 0; }
static int is_instance(const model *m) { return is_aligned(m, 64) && m->self == m; }

static void *address_of(model *m, struct place place, ptrdiff_t copy) {
    return (uint8_t *)m + place.offset + copy * place.copy_stride;
}

int model_work(model *m, int worker, int workers) {
    if (!is_instance(m)) return MODEL_BAD_POINTER;
    if (!m->is_running || workers != m->workers || worker < 0 || worker >= workers) return MODEL_BAD_WORKERS;
    work(&m->team, m->running.first, m->running.end, worker, workers);
    __atomic_store_n(&m->has_worked, 1, __ATOMIC_RELAXED);
    return MODEL_NO_ERROR;
}

static void run(model *m, struct program program) {
    m->running = program, m->team.copies = program.copies, m->has_worked = 0;
    if (muster(&m->team, program.first, program.end, m->workers) > 1) {
        m->is_running = 1;
        m->runner(m->context, m, m->workers);
        m->is_running = 0;
    }
    if (!m->has_worked) work(&m->team, program.first, program.end, 0, 1);
}

int model_check(const void *memory, size_t bytes) {
    if (!is_aligned(memory, 64)) return MODEL_BAD_POINTER;
    if (bytes < MODEL_MEMORY_BYTES) return MODEL_TOO_SMALL;
    return RUNS_HERE ? MODEL_NO_ERROR : MODEL_WRONG_PROCESSOR;
}

static void bind_operations(model *m) {
    memcpy(m->words, words, sizeof words);
    for (ptrdiff_t i = 0; i < RELOCATIONS; i++) {
        uint64_t *word = &m->words[relocations[i] / 4];
        *word += relocations[i] & IN_WEIGHTS ? (uintptr_t)model_weights : (uintptr_t)m;
        if (relocations[i] & WIDE_MAP) *word = *word >> 1 | (uint64_t)1 << 63; /* as in simd_maps.h */
    }
    for (ptrdiff_t i = 0; i < OPERATIONS; i++) {
        struct planned op = operations[i];
        m->operations[i] = (struct Operation){op.kernel, (const char *)&m->words[op.word], op.first_image, op.images};
    }
}

model *model_init(void *memory, size_t bytes) {
    if (model_check(memory, bytes)) return NULL;
    model *m = memset(memory, 0, MODEL_MEMORY_BYTES);
    uint8_t *block = memory;
    m->self = m, m->workers = 1, m->rate = -1;
    m->team = (struct Team){m->operations, m->passes, OPERATIONS, COPIES, m->counts, block + SCRATCH, SCRATCH_BYTES, 0};
    for (ptrdiff_t copy = 0; copy < COPIES; copy++) m->passes[copy].copy = copy, m->passes[copy].copies = COPIES;
    for (const struct table *table = tables; table->bytes; table++)
        memcpy(block + table->offset, model_weights + table->in_weights, table->bytes);
    bind_operations(m);
    run(m, refresh_frozen);
    start_learning(m);
    return m;
}

#if !MODEL_TRAINS
static void start_learning(model *m) { (void)m; }
#endif

/* Of the batch that the copies share now. */
#define EACH_IMAGE(m, copy, row, image)                                                  \
    for (ptrdiff_t copy = 0; copy < COPIES; copy++)                                      \
        for (size_t row = 0, image = (m)->passes[copy].first_sample; (ptrdiff_t)row < (m)->passes[copy].batch; row++, image++)

/* Gives the copies the micro-batch that starts at that image. */
static void share_slice(model *m, int images, int first) {
    share_batch(m->passes, images - first < MICRO_BATCH ? images - first : MICRO_BATCH, first);
}

static void write_inputs(model *m, const struct port *inputs, const float *x) {
    for (const struct port *port = inputs; port < inputs + INPUTS; port++)
        EACH_IMAGE(m, copy, row, image)
            memcpy((float *)address_of(m, port->place, copy) + row * port->size,
                   x + image * MODEL_INPUT_SIZE + port->first, port->size * sizeof *x);
}

int model_predict(model *m, const float *x, int images, float *y) {
    if (!is_instance(m) || !is_aligned(x, sizeof *x) || !is_aligned(y, sizeof *y)) return MODEL_BAD_POINTER;
    if (images < 1 || images > MODEL_MAX_BATCH) return MODEL_BAD_BATCH;
    for (int first = 0; first < images; first += MICRO_BATCH) {
        share_slice(m, images, first);
        write_inputs(m, predict_inputs, x);
        run(m, predict);
        for (const struct port *port = predict_outputs; port < predict_outputs + COUNT(predict_outputs); port++)
            EACH_IMAGE(m, copy, row, image)
                memcpy(y + image * MODEL_OUTPUT_SIZE + port->first,
                       (float *)address_of(m, port->place, copy) + row * port->size, port->size * sizeof *y);
    }
    return MODEL_NO_ERROR;
}

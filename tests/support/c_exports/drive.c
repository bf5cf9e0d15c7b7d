/* Runs an export on the files of the current folder, and leaves its results there.
 *
 *     drive pool|own|one WORKERS IMAGES STEPS
 *
 * Step i trains on the first IMAGES - i % 3 images, or at least two. With a file "resume", it loads that first.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define MUST(call) (must((call), #call))

static void must(int error, const char *call) {
    if (error) fprintf(stderr, "%s: %s\n", call, model_message(error)), exit(1);
}

static void *contents(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END);
    size_t bytes = ftell(file);
    void *data = malloc(bytes);
    rewind(file);
    if (fread(data, 1, bytes, file) != bytes) exit(2);
    fclose(file);
    return data;
}

static void append(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "ab");
    fwrite(data, 1, bytes, file);
    fclose(file);
}

struct job {
    model *instance;
    int worker, workers;
};

static void *do_job(void *given) {
    struct job *job = given;
    MUST(model_work(job->instance, job->worker, job->workers));
    return NULL;
}

static void on_new_threads(void *context, model *instance, int workers) {
    pthread_t threads[MODEL_MAX_THREADS];
    struct job jobs[MODEL_MAX_THREADS];
    ++*(long *)context;
    for (int i = 0; i < workers; i++) jobs[i] = (struct job){instance, i, workers}, pthread_create(&threads[i], NULL, do_job, &jobs[i]);
    for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
}

static void predict(model *instance, const float *x, int images) {
    float *y = malloc(sizeof *y * images * MODEL_OUTPUT_SIZE);
    MUST(model_predict(instance, x, images, y));
    append("outputs", y, sizeof *y * images * MODEL_OUTPUT_SIZE);
    free(y);
}

#if MODEL_TAKES_FRAMES
/* The file "frames" has, for each, five ints as in model_frame, and its bytes. A height of 0 ends it. */
static void prepare_frames(model *instance) {
    uint8_t *file = contents("frames"), *at = file;
    float *x = malloc(sizeof *x * MODEL_INPUT_SIZE), *y = malloc(sizeof *y * MODEL_OUTPUT_SIZE);
    for (int head[5]; at && memcpy(head, at, sizeof head) && head[0]; at += sizeof head + (size_t)head[0] * head[3]) {
        size_t bytes = (size_t)(head[0] - 1) * head[3] + head[1] * head[2];
        model_frame frame = {memcpy(malloc(bytes), at + sizeof head, bytes), head[0], head[1], head[2], head[3], head[4]};
        MUST(model_prepare(&frame, x));
        append("prepared", x, sizeof *x * MODEL_INPUT_SIZE);
#if MODEL_FINDS_BOXES
        model_box boxes[MODEL_MAX_BOXES];
        int count;
        MUST(model_predict(instance, x, 1, y));
        MUST(model_find_boxes(instance, y, &frame, boxes, &count));
        append("boxes", boxes, count * sizeof *boxes);
#endif
        free((void *)frame.bytes);
    }
    (void)instance, free(file), free(x), free(y);
}
#endif

int main(int count, char **arguments) {
    if (count != 5) return 2;
    int workers = atoi(arguments[2]), images = atoi(arguments[3]), steps = atoi(arguments[4]);
    void *memory = memset(aligned_alloc(64, MODEL_MEMORY_BYTES), 0xFF, MODEL_MEMORY_BYTES);
    MUST(model_check(memory, MODEL_MEMORY_BYTES));
    model *instance = model_init(memory, MODEL_MEMORY_BYTES);
    long runs = 0;
    if (!strcmp(arguments[1], "pool")) MUST(model_start_threads(instance, workers));
    if (!strcmp(arguments[1], "own")) MUST(model_use_threads(instance, workers, on_new_threads, &runs));

    float *x = contents("x");
    predict(instance, x, images);
#if MODEL_TRAINS
    void *targets = contents("targets"), *resume = contents("resume"), *saved = malloc(MODEL_SAVED_BYTES);
    if (resume) MUST(model_load(instance, resume, MODEL_SAVED_BYTES));
    for (int step = 0; step < steps; step++) {
        float loss;
        MUST(model_train_step(instance, x, targets, images - step % 3 > 2 ? images - step % 3 : 2, &loss));
        append("losses", &loss, sizeof loss);
    }
    MUST(model_save(instance, saved, MODEL_SAVED_BYTES));
    append("saved", saved, MODEL_SAVED_BYTES);
    free(targets), free(resume), free(saved);
#endif
    predict(instance, x, images);
#if MODEL_TAKES_FRAMES
    prepare_frames(instance);
#endif
    for (int label = 0; model_class_name(label); label++)
        append("classes", model_class_name(label), strlen(model_class_name(label)) + 1);
    MUST(model_stop_threads(instance));
    free(memory), free(x), (void)steps;
    return !strcmp(arguments[1], "own") && workers > 1 && MODEL_MAX_THREADS > 1 && !runs;
}

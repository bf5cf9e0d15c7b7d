/* A network that pytiml exported. Link with libmodel.a -lm -pthread.
 *
 * Nothing here allocates memory or keeps any state outside of the block that you give to model_init. One thread at a
 * time may call an instance. A function that returns an int gives 0 or an error code, and after an error nothing has
 * changed.
 */
#ifndef MODEL_H_INCLUDED
#define MODEL_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

$constants

#ifdef __cplusplus
extern "C" {
#endif

typedef struct $name $name;

enum {
    MODEL_NO_ERROR,
    MODEL_BAD_POINTER,
    MODEL_TOO_SMALL,
    MODEL_WRONG_PROCESSOR,
    MODEL_BAD_BATCH,
    MODEL_BAD_TARGET,
    MODEL_NOT_FINITE,
    MODEL_BAD_RATE,
    MODEL_DAMAGED,
    MODEL_OTHER_NETWORK,
    MODEL_BAD_FRAME,
    MODEL_BAD_WORKERS,
    MODEL_NO_THREAD
};

/* What an error code means, as a sentence. */
const char *model_message(int code);

/* Starts an instance in MODEL_MEMORY_BYTES that are aligned to 64 and stay in place. If it gives NULL, model_check
 * gives the reason. There is nothing to free, but threads must be stopped before the block goes or starts anew. */
$name *model_init(void *memory, size_t bytes);
int model_check(const void *memory, size_t bytes);

/* x holds MODEL_INPUT_SIZE floats for each image, and y gets MODEL_OUTPUT_SIZE. The two must not overlap. */
int model_predict($name *, const float *x, int images, float *y);

/* In UTF-8, or NULL if there is no such class. In a model without names, the first 4,096 have their numbers. */
const char *model_class_name(int label);

/* Threads. An instance runs on the calling thread alone until you choose one of two ways. Neither changes a result, and
 * neither uses more than MODEL_MAX_THREADS.
 *
 * With threads of your own, give a runner. It must have model_work called for each worker from 0 to workers - 1, on any
 * threads, and return once all those calls have. A runner of NULL ends that. */
typedef void model_runner(void *context, $name *, int workers);
int model_use_threads($name *, int workers, model_runner *runner, void *context);
int model_work($name *, int worker, int workers);

/* Or let the instance keep a pool of pthreads. The caller counts as one of the workers. */
int model_start_threads($name *, int workers);
int model_stop_threads($name *);
#if MODEL_TAKES_FRAMES

typedef struct {
    const uint8_t *bytes; /* height x width x channels */
    int height, width;
    int channels; /* 1, 3 or 4 */
    int stride;   /* bytes from one row to the next, or 0 if there is no padding */
    int bgr;      /* whether blue comes first */
} model_frame;

/* Crops, resizes or letterboxes a frame as in training, and writes one image's input. Any thread may call it. */
int model_prepare(const model_frame *frame, float *x);
#endif
#if MODEL_FINDS_BOXES

typedef struct {
    float left, top, right, bottom, score;
    int label;
} model_box;

/* From one image's output to at most MODEL_MAX_BOXES boxes, the best first. They are in the pixels of the frame that
 * was prepared, of which only the size matters, or for a frame of NULL, in those of the input. */
int model_find_boxes($name *, const float *y, const model_frame *frame, model_box *boxes, int *count);
#endif
#if MODEL_TRAINS

/* One update. Each image has MODEL_TARGET_SIZE targets, as listed above. The mean loss goes to `loss`, unless that is
 * NULL. A step whose loss or gradient is not finite is refused. */
int model_train_step($name *, const float *x, const void *targets, int images, float *loss);

/* The number of updates so far, or -1 for a bad pointer. */
int64_t model_steps(const $name *);

/* Takes the place of the schedule for this instance. It is not saved. */
int model_set_rate($name *, double rate);

/* What was learned, in MODEL_SAVED_BYTES with a checksum. It fits every export of this network, for any processor, and
 * pytiml's from_c makes an ordinary model of it. */
int model_save(const $name *, void *buffer, size_t bytes);
int model_load($name *, const void *buffer, size_t bytes);
#endif

#ifdef __cplusplus
}
#endif
#endif

/* Learns on the device, and remembers it. export.py makes the folder in which this is main.c.
 *
 *     ./example teach PICTURE...    trains the head, and saves what it has learned
 *     ./example test PICTURE...     says how many pictures of each class it gets right
 *
 * A picture is a PGM file of any size, whose name starts with the number of its class.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define LEARNED "learned.bin"
enum { PASSES = 30, MOST_PICTURES = 1000, MOST_PIXELS = 1 << 20 };
enum { LEAP = 1009 }; /* a prime, so that each pass takes every picture, and each batch mixes the classes */

static _Alignas(64) unsigned char memory[MODEL_MEMORY_BYTES];
static unsigned char saved[MODEL_SAVED_BYTES];
static float inputs[MOST_PICTURES][MODEL_INPUT_SIZE];
static int32_t labels[MOST_PICTURES];

static void fail(const char *subject, const char *cause) {
    fprintf(stderr, "%s: %s\n", subject, cause);
    exit(1);
}

static void check(const char *subject, int error) {
    if (error) fail(subject, model_message(error));
}

static void read_picture(const char *path, float *input, int32_t *label) {
    static uint8_t bytes[MOST_PIXELS];
    model_frame frame = {.bytes = bytes, .channels = 1};
    FILE *file = fopen(path, "rb");
    if (!file || fscanf(file, "P5 %4d %4d 255%*c", &frame.width, &frame.height) != 2 ||
        (long)fread(bytes, 1, sizeof bytes, file) != (long)frame.width * frame.height)
        fail(path, "not a PGM file of 8 bits");
    fclose(file);
    check(path, model_prepare(&frame, input));
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (sscanf(name, "%4d", label) != 1 || !model_class_name(*label)) fail(path, "its name does not start with a class");
}

static void remember(model *net) {
    FILE *file = fopen(LEARNED, "rb");
    if (!file) return;
    check(LEARNED, model_load(net, saved, fread(saved, 1, sizeof saved, file)));
    fclose(file);
}

/* A new file takes the place of the old one, so that a program that is killed leaves one of them whole. */
static void save(model *net) {
    check(LEARNED, model_save(net, saved, sizeof saved));
    FILE *file = fopen(LEARNED ".new", "wb");
    if (!file || fwrite(saved, sizeof saved, 1, file) != 1 || fclose(file) || rename(LEARNED ".new", LEARNED))
        fail(LEARNED, "it cannot be written");
}

static void teach(model *net, int pictures) {
    static float x[MODEL_MAX_BATCH][MODEL_INPUT_SIZE];
    int32_t y[MODEL_MAX_BATCH];
    float loss = 0;
    for (int seen = 0; seen < PASSES * pictures; seen += MODEL_MAX_BATCH) {
        for (int i = 0; i < MODEL_MAX_BATCH; i++) {
            int next = (long)(seen + i) * LEAP % pictures;
            memcpy(x[i], inputs[next], sizeof x[i]);
            y[i] = labels[next];
        }
        check("training", model_train_step(net, x[0], y, MODEL_MAX_BATCH, &loss));
    }
    save(net);
    printf("loss %.3f after %ld steps\n", loss, (long)model_steps(net));
}

static void test(model *net, int pictures) {
    int right[MODEL_CLASSES] = {0}, all[MODEL_CLASSES] = {0};
    for (int i = 0; i < pictures; i++) {
        float scores[MODEL_OUTPUT_SIZE];
        int best = 0;
        check("predicting", model_predict(net, inputs[i], 1, scores));
        for (int label = 1; label < MODEL_CLASSES; label++)
            if (scores[label] > scores[best]) best = label;
        right[labels[i]] += best == labels[i];
        all[labels[i]]++;
    }
    for (int label = 0; label < MODEL_CLASSES; label++)
        if (all[label]) printf("%s: %d of %d\n", model_class_name(label), right[label], all[label]);
}

int main(int count, char **arguments) {
    int pictures = count - 2;
    if (pictures < 1 || pictures > MOST_PICTURES || (strcmp(arguments[1], "teach") && strcmp(arguments[1], "test")))
        fail("usage", "example teach|test PICTURE..., with 1,000 pictures at most");
    for (int i = 0; i < pictures; i++) read_picture(arguments[2 + i], inputs[i], &labels[i]);

    check("starting", model_check(memory, sizeof memory));
    model *net = model_init(memory, sizeof memory);
    remember(net);
    (strcmp(arguments[1], "teach") ? test : teach)(net, pictures);
    return 0;
}

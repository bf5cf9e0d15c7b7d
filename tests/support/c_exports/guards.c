/* Gives bad input to an export that trains on classes of pictures. Each must be refused, and change nothing.
 *
 *     guards ROUNDS [SEED]
 *
 * It then loads so many saved buffers with random damage, half of them with their checksums mended. With a seed, it
 * says how many of them worked.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define REFUSED(call, code) (EXPECT((call) == (code)), EXPECT(is_unchanged()))

static _Alignas(64) uint8_t memory[MODEL_MEMORY_BYTES + 64], other[MODEL_MEMORY_BYTES];
static uint8_t before[MODEL_SAVED_BYTES], buffer[MODEL_SAVED_BYTES];
static float x[MODEL_MAX_BATCH * MODEL_INPUT_SIZE], y[MODEL_MAX_BATCH * MODEL_OUTPUT_SIZE];
static int32_t labels[MODEL_MAX_BATCH];
static model *m;

static int is_unchanged(void) {
    static uint8_t now[MODEL_SAVED_BYTES];
    return !model_save(m, now, sizeof now) && !memcmp(now, before, sizeof now);
}

static void mend_checksum(uint8_t *saved, size_t bytes) {
    static uint32_t table[256];
    for (uint32_t byte = table[255] ? 256 : 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (0xEDB88320u & -(table[byte] & 1));
    }
    uint32_t crc = ~0u;
    for (size_t i = 0; i < bytes - 4; i++) crc = table[(crc ^ saved[i]) & 255] ^ crc >> 8;
    crc = ~crc, memcpy(saved + bytes - 4, &crc, 4);
}

static void idle(void *context, model *instance, int workers) {
    EXPECT(model_work(instance, workers, workers) == MODEL_BAD_WORKERS);
    EXPECT(model_work(instance, 0, workers + 1) == MODEL_BAD_WORKERS);
    (void)context;
}

static void check_calls(void) {
    float *askew = (float *)(void *)(buffer + 1 + ((uintptr_t)buffer % 4 == 3));
    REFUSED(model_predict(NULL, x, 1, y), MODEL_BAD_POINTER);
    REFUSED(model_predict((model *)memcpy(other, m, sizeof other), x, 1, y), MODEL_BAD_POINTER);
    REFUSED(model_predict(m, NULL, 1, y), MODEL_BAD_POINTER);
    REFUSED(model_predict(m, x, 1, askew), MODEL_BAD_POINTER);
    REFUSED(model_predict(m, x, 0, y), MODEL_BAD_BATCH);
    REFUSED(model_predict(m, x, MODEL_MAX_BATCH + 1, y), MODEL_BAD_BATCH);
    REFUSED(model_train_step(m, askew, labels, 2, NULL), MODEL_BAD_POINTER);
    REFUSED(model_train_step(m, x, NULL, 2, NULL), MODEL_BAD_POINTER);
    REFUSED(model_train_step(m, x, labels, 2, askew), MODEL_BAD_POINTER);
    REFUSED(model_train_step(m, x, labels, -1, NULL), MODEL_BAD_BATCH);
    REFUSED(model_train_step(m, x, labels, MODEL_MAX_BATCH + 1, NULL), MODEL_BAD_BATCH);
    REFUSED(model_set_rate(m, NAN), MODEL_BAD_RATE);
    REFUSED(model_start_threads(m, 0), MODEL_BAD_WORKERS);
    REFUSED(model_work(m, 0, 1), MODEL_BAD_WORKERS);
    REFUSED(model_save(m, buffer, sizeof buffer - 1), MODEL_TOO_SMALL);
    REFUSED(model_save(m, NULL, sizeof buffer), MODEL_BAD_POINTER);
    EXPECT(model_steps(NULL) == -1 && !model_class_name(-1) && !model_class_name(MODEL_CLASSES));

    const int32_t wrong[] = {-1, MODEL_CLASSES, INT32_MAX, INT32_MIN};
    for (int i = 0; i < 4; i++) {
        labels[MODEL_MAX_BATCH - 1] = wrong[i];
        REFUSED(model_train_step(m, x, labels, MODEL_MAX_BATCH, NULL), MODEL_BAD_TARGET);
    }
    labels[MODEL_MAX_BATCH - 1] = 0;
    x[0] = NAN;
    REFUSED(model_train_step(m, x, labels, MODEL_MAX_BATCH, NULL), MODEL_NOT_FINITE);
    x[0] = 0;
    EXPECT(!model_set_rate(m, 1e300));
    REFUSED(model_train_step(m, x, labels, MODEL_MAX_BATCH, NULL), MODEL_NOT_FINITE);

    const model_frame frames[] = {
        {buffer, 0, 4, 3, 0, 0}, {buffer, 4, -4, 3, 0, 0}, {buffer, 4, 4, 2, 0, 0}, {buffer, 4, 4, 3, 11, 0},
        {buffer, INT32_MAX, INT32_MAX, 4, 0, 0},
    };
    for (int i = 0; i < 5; i++) REFUSED(model_prepare(&frames[i], x), MODEL_BAD_FRAME);
    REFUSED(model_prepare(&(model_frame){NULL, 4, 4, 3, 0, 0}, x), MODEL_BAD_POINTER);
}

/* Two instances that start alike must end alike, whatever one of them was asked in between. */
static void check_that_no_trace_is_left(void) {
    model *fresh = model_init(other, sizeof other);
    EXPECT(!model_load(fresh, before, sizeof before) && model_steps(fresh) == 1);
    EXPECT(!model_use_threads(m, 2, idle, NULL));
    for (model *each = m; each; each = each == m ? fresh : NULL)
        EXPECT(!model_set_rate(each, 0.1) && !model_train_step(each, x, labels, MODEL_MAX_BATCH, NULL));
    EXPECT(!is_unchanged() && !model_save(fresh, before, sizeof before) && is_unchanged());
}

static void check_saved_buffers(void) {
    size_t last_value = sizeof buffer - 8;
    REFUSED(model_load(m, NULL, sizeof buffer), MODEL_BAD_POINTER);
    REFUSED(model_load(m, before, sizeof before - 1), MODEL_DAMAGED);
    REFUSED(model_load(m, before, 0), MODEL_DAMAGED);
    memcpy(buffer, before, sizeof buffer), buffer[20] ^= 1, mend_checksum(buffer, sizeof buffer);
    REFUSED(model_load(m, buffer, sizeof buffer), MODEL_OTHER_NETWORK);
    memcpy(buffer, before, sizeof buffer), memcpy(buffer + last_value, &(float){INFINITY}, 4), mend_checksum(buffer, sizeof buffer);
    REFUSED(model_load(m, buffer, sizeof buffer), MODEL_DAMAGED);
}

/* One byte, or a few at the place of a count or a value. Some buffers are cut short, and some are padded. */
static uint8_t *damaged_copy(size_t *bytes) {
    const size_t lengths[] = {sizeof before, sizeof before, sizeof before, sizeof before + rand() % 64, 5 + rand() % (sizeof before - 5)};
    *bytes = lengths[rand() % 5];
    size_t own = *bytes < sizeof before ? *bytes : sizeof before;
    uint8_t *damaged = memcpy(memset(malloc(*bytes), 0xFF, *bytes), before, own);
    size_t counts = 8 + before[0] + 256 * before[1], at = rand() % 8 || own < counts + 20 ? rand() % (own - 4) : counts + rand() % 16;
    if (rand() % 2) return damaged[at] ^= 1 + rand() % 255, damaged;
    for (int left = 1 + rand() % 8, fill = rand() % 3; left-- && at < own - 4; at++) damaged[at] = fill ? (fill - 1) * 0xFF : rand();
    return damaged;
}

/* What is taken must be saved again as it was given. Returns how many were. */
static int load_damaged_buffers(int rounds) {
    int worked = 0;
    for (int round = 0; round < rounds; round++) {
        size_t bytes;
        uint8_t *damaged = damaged_copy(&bytes);
        if (round % 2) mend_checksum(damaged, bytes < sizeof before ? bytes : sizeof before);
        if (model_load(m, damaged, bytes)) {
            EXPECT(is_unchanged());
        } else {
            EXPECT(round % 2 || is_unchanged());
            EXPECT(!model_save(m, buffer, sizeof buffer) && !memcmp(buffer, damaged, sizeof buffer));
            EXPECT(!model_load(m, before, sizeof before));
            worked++;
        }
        free(damaged);
    }
    return worked;
}

int main(int count, char **arguments) {
    EXPECT(!model_init(NULL, sizeof memory) && model_check(NULL, sizeof memory) == MODEL_BAD_POINTER);
    EXPECT(!model_init(memory + 32, MODEL_MEMORY_BYTES) && model_check(memory + 32, MODEL_MEMORY_BYTES) == MODEL_BAD_POINTER);
    EXPECT(!model_init(memory, MODEL_MEMORY_BYTES - 1) && model_check(memory, MODEL_MEMORY_BYTES - 1) == MODEL_TOO_SMALL);
    for (int code = 1; code <= MODEL_NO_THREAD; code++) EXPECT(strcmp(model_message(code), model_message(-1)));

    for (size_t i = 0; i < sizeof x / sizeof *x; i++) x[i] = i % 7 / 7.0f;
    memset(memory + MODEL_MEMORY_BYTES, 0xA5, 64);
    m = model_init(memory, MODEL_MEMORY_BYTES);
    EXPECT(!model_train_step(m, x, labels, MODEL_MAX_BATCH, NULL) && !model_save(m, before, sizeof before));
    check_calls();
    check_that_no_trace_is_left();
    check_saved_buffers();
    srand(1 + (count > 2 ? atoi(arguments[2]) : 0));
    int worked = load_damaged_buffers(count > 1 ? atoi(arguments[1]) : 0);
    for (int i = 0; i < 64; i++) EXPECT(memory[MODEL_MEMORY_BYTES + i] == 0xA5);
    if (count > 2) return printf("%d worked\n", worked), 0;
    return puts("all refused"), 0;
}

/* Runs a padded 3x3 convolution with a bias and a ReLU through the kernels, with no Python in the process.
 * It prints the result, and the name of every kernel that was linked.
 */
#include "simd_maps.h"
#include "kernels.h"

#include <stdio.h>

enum { SIDE = 6, SOURCES = 3, TARGETS = LANES, TAPS = 9, BOX_ROWS = 2 };
enum { COL_PITCH = SOURCES, ROW_PITCH = (SIDE + 2) * COL_PITCH, STAGE = (BOX_ROWS + 2) * ROW_PITCH };

extern const struct CType *catalogue[];

static real x[SIDE * SIDE * SOURCES], weights[SOURCES * TAPS * TARGETS], bias[TARGETS], y[SIDE * SIDE * TARGETS];
static Py_ssize_t patch[SOURCES * TAPS];
static struct {
    real stage[STAGE];
    Py_ssize_t offsets[2 * BOX_ROWS * SIDE];
} scratch;

static struct Axis axis(Py_ssize_t box) {
    return (struct Axis){
        .positions = SIDE, .box = box, .source = SIDE, .target = SIDE,
        .origin = -1, .stride = 1, .reach = 3, .step = 1, .spread = 1,
    };
}

int main(void) {
    /* Small whole numbers, so that the result is exact. The weights lie as [source][tap][target]. */
    for (int i = 0; i < SIDE * SIDE * SOURCES; i++) x[i] = i % 7 - 3;
    for (int i = 0; i < SOURCES * TAPS * TARGETS; i++) weights[i] = i % 5 - 2;
    for (int i = 0; i < TARGETS; i++) bias[i] = i;
    for (int i = 0; i < SOURCES * TAPS; i++) patch[i] = i / TAPS + i % TAPS / 3 * ROW_PITCH + i % 3 * COL_PITCH;

    const struct Phase phase = {.taps = TAPS};
    const struct Convolve convolution = {
        .base = {
            .x = as_stored(x), .weights = weights, .y = as_stored(y),
            .epilogue = {.bias = bias, .clamps = 1, .clamp = {0, INFINITY}},
            .schedule = {
                .rows = axis(BOX_ROWS), .cols = axis(SIDE), .box_images = 1, .groups = 1, .taps = TAPS,
                .sources = SOURCES, .source_channels = SOURCES, .block = SOURCES,
                .targets = TARGETS, .target_channels = TARGETS, .panel = TARGETS, .span = TARGETS,
                .staged = 1, .stage_size = STAGE, .image_pitch = STAGE, .row_pitch = ROW_PITCH, .col_pitch = COL_PITCH,
            },
        },
        .phases = &phase, .phase_count = 1, .patch = patch,
    };
    struct Pass now = {.copies = 1, .batch = 1};
    Py_ssize_t tasks = Convolve_tasks(&convolution, &now);
    for (Py_ssize_t number = tasks - 1; number >= 0; number--) /* any order will do */
        Convolve_run(&convolution, &(struct Task){number, &now, &scratch});

    printf("%zd\n", tasks);
    for (int i = 0; i < SIDE * SIDE * TARGETS; i++) printf("%g ", y[i]);
    printf("\n");
    for (const struct CType **entry = catalogue; *entry; entry++)
        if ((*entry)->run) printf("%s ", (*entry)->name);
    return 0;
}

/* The types that plan.c is written in. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#if __FINITE_MATH_ONLY__
#error "with -ffast-math, a step that is not finite would not be refused"
#endif

#include "cpu.h"
#include "simd.h"
#include "runtime.inc"

#define COUNT(array) ((ptrdiff_t)(sizeof(array) / sizeof *(array)))

/* An operation, whose structs start at that word. */
struct planned {
    const struct CType *kernel;
    ptrdiff_t word, first_image, images;
};

struct program {
    ptrdiff_t first, end, copies;
};

/* A word of the structs that is a pointer holds an offset. Its relocation is its number times 4, plus these. */
enum { IN_WEIGHTS = 1, WIDE_MAP = 2 };

/* A buffer of which each layer copy has one. */
struct place {
    size_t offset, copy_stride;
};

/* An input, an output or a term's targets: `size` values of each image, which start at `first` in the caller's. */
struct port {
    struct place place;
    size_t first, size;
};

struct term {
    struct port targets;
    struct Weighing weighing;
    int takes_chances;
    double weight;       /* in a sum of losses */
    struct place factor; /* likewise */
};

/* Bytes of the weights that model_init copies to the block. */
struct table {
    size_t in_weights, offset, bytes;
};

/* A view of the block that runs through a part of a saved buffer. */
struct piece {
    size_t offset, value_bytes, shape[PIECE_AXES];
    ptrdiff_t strides[PIECE_AXES];
};

#define TEXT(symbol) #symbol
#define INCLUDE_WEIGHTS(symbol)                                                                                  \
    __asm__(".pushsection .rodata\n.balign 64\n.globl " TEXT(symbol) "\n.hidden " TEXT(symbol) "\n" TEXT(symbol) \
            ":\n.incbin \"weights.bin\"\n.popsection")
INCLUDE_WEIGHTS(model_weights);
extern const uint8_t model_weights[] __attribute__((visibility("hidden")));

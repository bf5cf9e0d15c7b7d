/* Predicts one input, and prints the outputs. It is yours to change: a later export leaves it alone then.
 *
 *     ./example INPUT
 *
 * INPUT is a file of MODEL_INPUT_SIZE floats, as NumPy's `tofile` writes them. Without it, the input is zeros.
 */
#include <stdio.h>

#include "model.h"

int main(int count, char **arguments) {
    static _Alignas(64) unsigned char memory[MODEL_MEMORY_BYTES];
    static float x[MODEL_INPUT_SIZE], y[MODEL_OUTPUT_SIZE];

    if (count > 1) {
        FILE *file = fopen(arguments[1], "rb");
        if (!file) return perror(arguments[1]), 1;
        int fits = fread(x, sizeof x, 1, file) == 1 && fgetc(file) == EOF;
        fclose(file);
        if (!fits) return fprintf(stderr, "%s must hold %zu bytes\n", arguments[1], sizeof x), 1;
    }

    struct $name *instance = model_init(memory, sizeof memory);
    int error = instance ? model_predict(instance, x, 1, y) : model_check(memory, sizeof memory);
    if (error) return fprintf(stderr, "%s\n", model_message(error)), 1;

    for (int i = 0; i < MODEL_OUTPUT_SIZE; i++) {
        const char *name = MODEL_OUTPUT_SIZE == MODEL_CLASSES ? model_class_name(i) : NULL;
        printf("%.9g%s%s\n", y[i], name ? "\t" : "", name ? name : "");
    }
    return 0;
}

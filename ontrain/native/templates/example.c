/* Takes a few steps on one made-up batch, and writes the result.
 *
 *     cc example.c -L. -l$name -Wl,-rpath,'$$ORIGIN' -o example
 *     ./example MODEL [RESULT]
 */

#include <stdio.h>
#include <stdlib.h>

#include "$name.h"

#define STEPS 10

/* Put your own samples into these. */
$arrays

static void check(int status) {
    if (status) {
        fprintf(stderr, "%s\n", ${name}_message(status));
        exit(1);
    }
}

static void fail_unless(int succeeded, const char *path) {
    if (!succeeded) {
        perror(path);
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL [RESULT]\n", argv[0]);
        return 2;
    }
    FILE *file = fopen(argv[1], "rb");
    fail_unless(file && !fseek(file, 0, SEEK_END), argv[1]);
    size_t bytes = (size_t)ftell(file);
    void *contents = malloc(bytes);
    fail_unless(contents && !fseek(file, 0, SEEK_SET) && fread(contents, 1, bytes, file) == bytes, argv[1]);
    fclose(file);

    struct $name *training;
    check(${name}_open(&training, contents, bytes, NULL, 0));

$filling
    const void *inputs[] = {$inputs}, *targets[] = {$targets};
    for (int step = 0; step < STEPS; step++) {
        float loss;
        check(${name}_train_step(training, inputs, targets, ${NAME}_BATCH_SIZE, &loss));
        printf("step %d: loss %g\n", step, loss);
    }

    if (argc > 2) {
        if (${NAME}_CAN_EXPORT) {
            check(${name}_export(training, contents, bytes));
        } else { /* Python makes a model of the state */
            contents = realloc(contents, bytes = ${name}_state_bytes());
            check(${name}_save_state(training, contents, bytes));
        }
        file = fopen(argv[2], "wb");
        fail_unless(file && fwrite(contents, 1, bytes, file) == bytes && !fclose(file), argv[2]);
    }
    ${name}_close(training);
    free(contents);
    return 0;
}

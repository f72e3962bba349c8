/* A contestant that answers as worker.py does, for a model with one input and one target.
 *
 *     c_worker MODEL INPUTS TARGETS
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "trainer.h"

static void *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) exit(1);
    void *contents = malloc(*bytes = ftell(file));
    if (!contents || fseek(file, 0, SEEK_SET) || fread(contents, 1, *bytes, file) != *bytes) exit(1);
    fclose(file);
    return contents;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double mebibytes(const char *field) {
    char status[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");
    if (!file || !fread(status, 1, sizeof status - 1, file)) exit(1);
    fclose(file);
    return atof(strstr(status, field) + strlen(field)) / 1024;
}

int main(int argc, char **argv) {
    size_t bytes;
    trainer *t;
    if (argc != 4) return 2;
    const void *inputs = read_file(argv[2], &bytes), *targets = read_file(argv[3], &bytes);
    void *model = read_file(argv[1], &bytes);
    int status = trainer_open(&t, model, bytes, NULL, 0), least_calls = 1;
    free(model);
    double least_seconds = 0;
    do {
        int calls = 0;
        float loss = 0;
        double start = now(), seconds = 0;
        for (; !status && (calls < least_calls || seconds < least_seconds); calls++, seconds = now() - start) {
            status = trainer_train_step(t, &inputs, &targets, TRAINER_BATCH_SIZE, &loss);
        }
        if (status) return fprintf(stderr, "%s\n", trainer_message(status)), 1;
        printf("@bench [%.9g, %.9g, %g, %g]\n", seconds / calls, loss, mebibytes("VmHWM:"), mebibytes("VmRSS:"));
        fflush(stdout);
    } while (scanf(" [%d, %lf]", &least_calls, &least_seconds) == 2);
    trainer_close(t);
    return 0;
}

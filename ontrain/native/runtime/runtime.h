/* What the runtime's files share. plan.h and plan.c are written for each model, by tables.py. */

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "plan.h"

#define DIGEST_BYTES 32
#define WORD_BYTES 8
#define LINE_PAIR 128 /* processors fetch two cache lines together */

typedef int64_t word;
typedef void (*function)(void);

/* The plan. A table is a pointer and a count, and `data` is an offset into plan_data. */

#define TABLE(type) struct { const type *rows; size_t count; }
#define EACH(type, row, table) for (const type *row = (table).rows; row < (table).rows + (table).count; row++)

typedef struct { size_t block, offset; } place;
typedef struct { size_t start, team_stride; int is_in_library; } block;
typedef struct { place to; size_t data, bytes, copies; } filling;

typedef struct { function kernel; word first_word, parts, cadence; } call;
typedef struct { uint32_t word, block; } relocation;
typedef struct {
    TABLE(call) calls;
    TABLE(word) words;
    TABLE(relocation) relocations;
    word teams, members, micro_batch, sample_teams, group;
    size_t header, table, arguments, signals; /* where its bound form lies in the arena */
    int is_last;                              /* of its chain */
} stage;

typedef struct {
    place handle;
    word type, span;
    size_t cells; /* of one sample, as the caller gives them */
    int is_probability, has_void_label;
    /* Only with a void label: */
    word void_label;
    int is_mean;
    place weight_handle;
    size_t known, weights; /* room in the arena for a batch's targets without it, and for their weights */
} port;

typedef struct {
    place to;
    size_t cells;
    int storage;
    size_t start;                                /* in the model; in plan_data if it is EMBEDDED */
    size_t scales, zero_points, channels, inner; /* of codes: two arrays of floats in plan_data, and how they repeat */
} weight;
typedef struct { size_t start, bytes; place from; } patch;
typedef struct {
    size_t bytes;
    size_t digest; /* in plan_data: that of all bytes outside the patches */
    TABLE(weight) weights;
    TABLE(patch) patches; /* in order */
} model_file;

typedef struct { place at; size_t bytes; } span;

typedef struct {
    size_t arena_bytes, pool;
    TABLE(block) blocks;
    TABLE(filling) fillings;
    TABLE(stage) stages;
    size_t training, evaluation, prediction; /* the first stage of each chain */
    TABLE(port) inputs;
    TABLE(port) targets;
    TABLE(port) outputs;
    TABLE(model_file) files;
    place control, step;
    span trained, average;
    double rate, safe_rate;
    size_t header, header_bytes, state_bytes; /* of a saved state; the header is in plan_data */
    TABLE(span) state;
} step_plan;

extern const step_plan plan;
extern const unsigned char plan_data[];

/* Compiled by Numba, from kernels/step/runner.py and kernels/machine/pool.py. */
void RUN_STAGES(word *chain, word samples);
void RUN_THREAD_OF_JOB(word *job, word thread);
void SERVE(word *slot);
void SHARE_OUT(word *pool, word task, word argument, word threads);
void CALL_INTO_ROUND(word *pool, word threads, word round);

typedef struct {
    unsigned char *arena; /* aligned */
    void *allocation;     /* if the arena is the library's own */
    pid_t process;        /* that the threads belong to */
    int started;          /* threads, with the caller's */
    pthread_t threads[THREAD_COUNT];
    sem_t semaphores[THREAD_COUNT];
} instance;

static inline word address(const void *pointer) { return (word)(intptr_t)pointer; }
static inline word *words_in(const instance *t, size_t start) { return (word *)(t->arena + start); }

/* stages.c */
unsigned char *locate(const instance *, place, word team);
void bind_plan(instance *);
void run_chain(instance *, size_t first_stage, word invocations);
static inline double *control(const instance *t) { return (double *)locate(t, plan.control, 0); }

/* threads.c */
int start_threads(instance *);
void stop_threads(instance *);
void launch(word *pool, word *job);

/* model_file.c */
const model_file *recognize(const unsigned char *model, size_t bytes);
void read_weights(instance *, const model_file *, const unsigned char *model);
void write_weights(const instance *, const model_file *, unsigned char *model);

/* state.c */
void write_state(const instance *, unsigned char *state);
int read_state(instance *, const unsigned char *state, size_t bytes);

/* processor.c */
int processor_suits(void);

/* sha256.c */
typedef struct {
    uint32_t sums[8];
    uint64_t length;
    unsigned char pending[64];
} hasher;
void hash_begin(hasher *);
void hash_add(hasher *, const unsigned char *bytes, size_t count);
void hash_end(hasher *, unsigned char digest[DIGEST_BYTES]);

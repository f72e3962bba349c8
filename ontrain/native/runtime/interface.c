/* The functions that the header declares. Everything that a kernel will trust is checked here. */

#include "runtime.h"

#include <math.h>
#include <stdlib.h>

size_t PUBLIC(arena_bytes)(void) { return 2 * LINE_PAIR + sizeof(instance) + plan.arena_bytes; }

size_t PUBLIC(state_bytes)(void) { return plan.state_bytes; }

const char *PUBLIC(message)(int status) {
    static const char *const messages[] = {STATUS_MESSAGES};
    return status >= 0 && status < STATUS_COUNT ? messages[status] : "that is no status of this library";
}

static unsigned char *aligned(void *memory) { return (unsigned char *)memory + -(uintptr_t)memory % LINE_PAIR; }

void PUBLIC(close)(instance *t) {
    if (!t) return;
    stop_threads(t);
    free(t->allocation);
}

int PUBLIC(open)(instance **out, const void *model, size_t model_bytes, void *arena, size_t arena_bytes) {
    if (!out) return NULL_POINTER;
    *out = NULL;
    if (!model) return NULL_POINTER;
    if (!processor_suits()) return WRONG_PROCESSOR;
    const model_file *file = recognize(model, model_bytes);
    if (!file) return WRONG_MODEL;
    size_t needed = PUBLIC(arena_bytes)();
    if (arena && arena_bytes < needed) return SHORT_ARENA;
    void *memory = arena ? memset(arena, 0, needed) : calloc(needed, 1);
    if (!memory) return NO_MEMORY;

    instance *t = (instance *)aligned(memory);
    t->arena = aligned(t + 1);
    t->allocation = arena ? NULL : memory;
    bind_plan(t);
    read_weights(t, file, model);
    control(t)[CONTROL_LEARNING_RATE] = plan.rate;
    if (!start_threads(t)) {
        PUBLIC(close)(t);
        return NO_THREADS;
    }
    *out = t;
    return OK;
}

static void point(instance *t, place at, const void *array, word type, word span) {
    word *handle = (word *)locate(t, at, 0);
    handle[HANDLE_ADDRESS] = address(array);
    handle[HANDLE_TYPE] = type;
    handle[HANDLE_SPAN] = span;
}

/* As training/step/voids.py: a void target becomes 0 and weighs nothing, and a mean is over the others. */
static const void *without_voids(instance *t, const port *p, const void *targets, size_t count) {
    unsigned char *known = memcpy(t->arena + p->known, targets, count * sizeof(float));
    float *weights = (float *)(t->arena + p->weights);
    size_t kept = 0;
    for (size_t n = 0; n < count; n++) {
        double label = p->type == HANDLE_OF_INT32 ? (double)((const int32_t *)targets)[n] : ((const float *)targets)[n];
        weights[n] = label != p->void_label;
        if (weights[n]) kept++;
        else memset(known + n * sizeof(float), 0, sizeof(float));
    }
    float scale = p->is_mean && kept ? (double)count / kept : 1;
    for (size_t n = 0; n < count; n++) weights[n] *= scale;
    point(t, p->weight_handle, weights, HANDLE_OF_FLOAT32, p->span);
    return known;
}

static int are_probabilities(const float *values, size_t count) {
    int are = 1;
    for (size_t n = 0; n < count; n++) are &= values[n] >= 0 && values[n] <= 1;
    return are;
}

static int lend(instance *t, const port *ports, size_t count, const void *const *arrays, int samples) {
    if (count && !arrays) return NULL_POINTER;
    for (const port *p = ports; p < ports + count; p++) {
        const void *array = *arrays++;
        if (!array) return NULL_POINTER;
        if (p->has_void_label && samples > BATCH_SIZE) return BAD_SAMPLE_COUNT;
        if (p->has_void_label) array = without_voids(t, p, array, p->cells * samples);
        if (p->is_probability && !are_probabilities(array, p->cells * samples)) return BAD_DATA;
        point(t, p->handle, array, p->type, p->span);
    }
    return OK;
}

/* `others` are the targets, or in a prediction the outputs. */
static int run(instance *t, size_t chain, const void *const *inputs, const void *const *others, int samples) {
    if (!t) return NULL_POINTER;
    if (samples < 1 || samples % SAMPLE_MULTIPLE) return BAD_SAMPLE_COUNT;
    int status = lend(t, plan.inputs.rows, plan.inputs.count, inputs, samples);
    if (status) return status;
    status = chain == plan.prediction ? lend(t, plan.outputs.rows, plan.outputs.count, others, samples)
                                      : lend(t, plan.targets.rows, plan.targets.count, others, samples);
    if (status) return status;
    double *words = control(t);
    words[CONTROL_SAMPLES] = words[CONTROL_TOTAL] = samples;
    words[CONTROL_BAD_DATA] = 0;
    run_chain(t, chain, samples / SAMPLE_MULTIPLE);
    return words[CONTROL_BAD_DATA] >= CONTROL_INEXACT ? INEXACT : words[CONTROL_BAD_DATA] ? BAD_DATA : OK;
}

static int score(instance *t, size_t chain, const void *const *inputs, const void *const *targets, int samples,
                 float *loss) {
    int status = run(t, chain, inputs, targets, samples);
    if (loss) *loss = status ? NAN : control(t)[CONTROL_LOSS];
    if (status) return status;
    int is_finite = chain == plan.training ? control(t)[CONTROL_APPROVED] != 0 : isfinite(control(t)[CONTROL_LOSS]);
    return is_finite ? OK : NOT_FINITE;
}

int PUBLIC(train_step)(instance *t, const void *const *inputs, const void *const *targets, int samples, float *loss) {
    return score(t, plan.training, inputs, targets, samples, loss);
}

int PUBLIC(evaluate)(instance *t, const void *const *inputs, const void *const *targets, int samples, float *loss) {
    return score(t, plan.evaluation, inputs, targets, samples, loss);
}

int PUBLIC(predict)(instance *t, const void *const *inputs, void *const *outputs, int samples) {
    return run(t, plan.prediction, inputs, (const void *const *)outputs, samples);
}

int PUBLIC(set_learning_rate)(instance *t, float rate) {
    if (!t) return NULL_POINTER;
    if (!(rate >= 0 && rate <= plan.safe_rate)) return BAD_RATE;
    control(t)[CONTROL_LEARNING_RATE] = (double)rate + 0.0; /* never a negative zero */
    return OK;
}

int PUBLIC(save_state)(instance *t, void *state, size_t bytes) {
    if (!t || !state) return NULL_POINTER;
    if (bytes < plan.state_bytes) return SHORT_STATE;
    write_state(t, state);
    return OK;
}

int PUBLIC(load_state)(instance *t, const void *state, size_t bytes) {
    return t && state ? read_state(t, state, bytes) : NULL_POINTER;
}

int PUBLIC(export)(instance *t, void *model, size_t model_bytes) {
    if (!t || !model) return NULL_POINTER;
    const model_file *file = recognize(model, model_bytes);
    if (!file) return WRONG_MODEL;
    if (!file->patches.count && plan.trained.bytes) return CANNOT_EXPORT;
    write_weights(t, file, model);
    return OK;
}

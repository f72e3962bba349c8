/* Trains one model file. Written by ontrain $version, for $platform ($instructions).
 *
$summary
 *
 * Each of these tensors takes one pointer, to a dense row-major array with the samples along its first axis:
 *
$tensors
 *
 * A status of 0 is success. Any other leaves the weights as they were, and ${name}_message says what it means.
 * Make one call at a time on a trainer. Several trainers can run side by side.
 */

#ifndef ${NAME}_H_INCLUDED
#define ${NAME}_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A call takes any number of samples that is a multiple of SAMPLE_MULTIPLE, and is planned for BATCH_SIZE.
 * CELLS are those of one sample. */
$macros

enum {
$statuses
};

typedef struct $name $name;

/* All the memory that a trainer uses, apart from its threads' stacks. */
size_t ${name}_arena_bytes(void);

/* Starts from the weights in `model`, which is not read again. `arena` needs no alignment, and must last until the
 * trainer is closed. If it is null, the library allocates one. Nothing is allocated after this call. */
int ${name}_open($name **out, const void *model, size_t model_bytes, void *arena, size_t arena_bytes);

/* Makes one update. `loss`, which may be null, gets the loss before it. */
int ${name}_train_step($name *, const void *const *inputs, const void *const *targets, int samples, float *loss);

int ${name}_evaluate($name *, const void *const *inputs, const void *const *targets, int samples, float *loss);

int ${name}_predict($name *, const void *const *inputs, void *const *outputs, int samples);

int ${name}_set_learning_rate($name *, float rate);

/* The state is the weights that train, the optimizer's arrays, the step and the learning rate. Written to a file,
 * its ${name}_state_bytes() are a checkpoint that Python's Trainer.load_checkpoint opens. */
size_t ${name}_state_bytes(void);
int ${name}_save_state($name *, void *state, size_t bytes);
int ${name}_load_state($name *, const void *state, size_t bytes);

/* Writes the trained weights into `model`, which must hold a copy of the float32 model file. */
int ${name}_export($name *, void *model, size_t model_bytes);

const char *${name}_message(int status);

/* Ends the trainer's threads, and frees an arena that the library allocated. */
void ${name}_close($name *);

#ifdef __cplusplus
}
#endif

#endif

/* A trainer's state as a checkpoint (docs/checkpoints.md). state.py says where the header has its three fields. */

#include "runtime.h"

static void write_number(unsigned char *field, uint64_t number) {
    memset(field, ' ', STATE_NUMBER_WIDTH);
    int position = STATE_NUMBER_WIDTH;
    do field[--position] = '0' + number % 10;
    while (number /= 10);
}

static uint64_t read_number(const unsigned char *field) {
    uint64_t number = 0;
    for (int n = 0; n < STATE_NUMBER_WIDTH; n++) number = number * 10 + (field[n] == ' ' ? 0 : field[n] - '0');
    return number;
}

static void digest_of(const unsigned char *bytes, size_t count, unsigned char *digest) {
    hasher h;
    hash_begin(&h);
    hash_add(&h, bytes, count);
    hash_end(&h, digest);
}

void write_state(const instance *t, unsigned char *state) {
    uint64_t rate_bits;
    memcpy(&rate_bits, &control(t)[CONTROL_LEARNING_RATE], sizeof rate_bits);
    memcpy(state, plan_data + plan.header, plan.header_bytes);
    write_number(state + STATE_STEP, *(word *)locate(t, plan.step, 0));
    write_number(state + STATE_RATE_BITS, rate_bits);
    unsigned char *end = state + plan.header_bytes;
    EACH(span, s, plan.state) {
        memcpy(end, locate(t, s->at, 0), s->bytes);
        end += s->bytes;
    }
    digest_of(state, end - state, end);
}

/* A library for another processor, or of another release, may have written a header of another length. */
int read_state(instance *t, const unsigned char *state, size_t bytes) {
    const unsigned char *own = plan_data + plan.header;
    unsigned char digest[DIGEST_BYTES];
    uint64_t stated_bytes, rate_bits;
    if (bytes < STATE_FIELDS_END + DIGEST_BYTES || memcmp(state, own, STATE_MAGIC_BYTES)) return DAMAGED_STATE;
    memcpy(&stated_bytes, state + STATE_SIZE, sizeof stated_bytes);
    if (stated_bytes > bytes || stated_bytes < STATE_FIELDS_END + DIGEST_BYTES) return DAMAGED_STATE;
    size_t end = stated_bytes - DIGEST_BYTES, array_bytes = plan.state_bytes - plan.header_bytes - DIGEST_BYTES;
    digest_of(state, end, digest);
    if (memcmp(digest, state + end, DIGEST_BYTES)) return DAMAGED_STATE;
    if (memcmp(state + STATE_LAYOUT, own + STATE_LAYOUT, STATE_STEP - STATE_LAYOUT)) return WRONG_STATE;
    if (end - STATE_FIELDS_END < array_bytes) return DAMAGED_STATE;

    double rate;
    uint64_t step = read_number(state + STATE_STEP);
    rate_bits = read_number(state + STATE_RATE_BITS);
    memcpy(&rate, &rate_bits, sizeof rate);
    if (step >> 62) return DAMAGED_STATE;
    if (!(rate >= 0 && rate <= plan.safe_rate)) return BAD_RATE;
    control(t)[CONTROL_LEARNING_RATE] = rate;
    *(word *)locate(t, plan.step, 0) = step;
    const unsigned char *array = state + end - array_bytes;
    EACH(span, s, plan.state) {
        memcpy(locate(t, s->at, 0), array, s->bytes);
        array += s->bytes;
    }
    return OK;
}

/* Takes weights from a model file and puts them back. The file is never parsed: it must be one that the plan knows. */

#include "runtime.h"

#include <math.h>

static int matches(const model_file *file, const unsigned char *model) {
    hasher h;
    unsigned char digest[DIGEST_BYTES];
    size_t position = 0;
    hash_begin(&h);
    EACH(patch, p, file->patches) {
        hash_add(&h, model + position, p->start - position);
        position = p->start + p->bytes;
    }
    hash_add(&h, model + position, file->bytes - position);
    hash_end(&h, digest);
    return !memcmp(digest, plan_data + file->digest, DIGEST_BYTES);
}

const model_file *recognize(const unsigned char *model, size_t bytes) {
    EACH(model_file, file, plan.files) {
        if (file->bytes == bytes && matches(file, model)) return file;
    }
    return NULL;
}

static float from_half(const unsigned char *bytes) {
    int exponent = bytes[1] >> 2 & 31, fraction = (bytes[1] & 3) << 8 | bytes[0];
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bytes[1] >> 7 ? -size : size;
}

static void dequantize(float *values, const weight *w, const unsigned char *codes) {
    const float *scales = (const float *)(plan_data + w->scales);
    const float *zero_points = (const float *)(plan_data + w->zero_points);
    for (size_t n = 0; n < w->cells; n++) {
        size_t channel = n / w->inner % w->channels;
        float code = w->storage == STORED_INT8 ? (signed char)codes[n] : codes[n];
        values[n] = (code - zero_points[channel]) * scales[channel];
    }
}

void read_weights(instance *t, const model_file *file, const unsigned char *model) {
    EACH(weight, w, file->weights) {
        float *values = (float *)locate(t, w->to, 0);
        const unsigned char *stored = (w->storage == STORED_EMBEDDED ? plan_data : model) + w->start;
        if (w->storage == STORED_FLOAT16) {
            for (size_t n = 0; n < w->cells; n++) values[n] = from_half(stored + 2 * n);
        } else if (w->storage == STORED_INT8 || w->storage == STORED_UINT8) {
            dequantize(values, w, stored);
        } else {
            memcpy(values, stored, w->cells * sizeof(float));
        }
    }
    memcpy(locate(t, plan.average.at, 0), locate(t, plan.trained.at, 0), plan.average.bytes);
}

void write_weights(const instance *t, const model_file *file, unsigned char *model) {
    EACH(patch, p, file->patches) memcpy(model + p->start, locate(t, p->from, 0), p->bytes);
}

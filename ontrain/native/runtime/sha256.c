/* SHA-256 (FIPS 180-4), which ends a checkpoint. The library may depend on nothing that has it. */

#include "runtime.h"

static const uint32_t starts[8] = {SHA256_STARTS}, round_constants[64] = {SHA256_ROUND_CONSTANTS};

static uint32_t turn(uint32_t x, int bits) { return x >> bits | x << (32 - bits); }

static void compress(uint32_t *sums, const unsigned char *chunk) {
    uint32_t w[64];
    for (int n = 0; n < 16; n++, chunk += 4) w[n] = (uint32_t)chunk[0] << 24 | chunk[1] << 16 | chunk[2] << 8 | chunk[3];
    for (int n = 16; n < 64; n++) {
        uint32_t far = w[n - 15], near = w[n - 2];
        w[n] = w[n - 16] + w[n - 7] + (turn(far, 7) ^ turn(far, 18) ^ far >> 3) +
               (turn(near, 17) ^ turn(near, 19) ^ near >> 10);
    }
    uint32_t a = sums[0], b = sums[1], c = sums[2], d = sums[3], e = sums[4], f = sums[5], g = sums[6], h = sums[7];
    for (int n = 0; n < 64; n++) {
        uint32_t choice = (e & f) ^ (~e & g), majority = (a & b) ^ (a & c) ^ (b & c);
        uint32_t carried = h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + choice + round_constants[n] + w[n];
        uint32_t first = carried + (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + majority;
        h = g, g = f, f = e, e = d + carried, d = c, c = b, b = a, a = first;
    }
    const uint32_t results[8] = {a, b, c, d, e, f, g, h};
    for (int n = 0; n < 8; n++) sums[n] += results[n];
}

void hash_begin(hasher *h) {
    memcpy(h->sums, starts, sizeof starts);
    h->length = 0;
}

void hash_add(hasher *h, const unsigned char *bytes, size_t count) {
    while (count) {
        size_t filled = h->length % 64, taken = count < 64 - filled ? count : 64 - filled;
        memcpy(h->pending + filled, bytes, taken);
        h->length += taken, bytes += taken, count -= taken;
        if (filled + taken == 64) compress(h->sums, h->pending);
    }
}

void hash_end(hasher *h, unsigned char digest[DIGEST_BYTES]) {
    unsigned char padding[72] = {0x80};
    size_t before_length = 64 - (h->length + 8) % 64;
    for (int n = 0; n < 8; n++) padding[before_length + n] = h->length * 8 >> (56 - 8 * n);
    hash_add(h, padding, before_length + 8);
    for (int n = 0; n < DIGEST_BYTES; n++) digest[n] = h->sums[n / 4] >> (24 - n % 4 * 8);
}

/* Whether this processor has the instructions that the kernels were compiled with. */

#include "runtime.h"

#ifdef __x86_64__
#include <cpuid.h>

static int has(unsigned bits, unsigned needed) { return (bits & needed) == needed; }

int processor_suits(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    if (!has(c, X86_LEAF_1_ECX)) return 0;
    if (!X86_SAVED_REGISTERS) return 1;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if (!has(a, X86_SAVED_REGISTERS) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    return has(b, X86_LEAF_7_EBX) && has(c, X86_LEAF_7_ECX);
}
#else
int processor_suits(void) { return 1; }
#endif

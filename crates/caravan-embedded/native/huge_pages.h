// For ggml's repack.cpp. See build/cpu_variants.rs.
#pragma once

#include <stdint.h>
#include <sys/mman.h>

// Every token reads all the weights, and with small pages keeps missing the TLB.
// The memory must not have been touched yet. A refusal only costs speed.
static inline void use_huge_pages(void * start, size_t size) {
    const uintptr_t offset = (uintptr_t) start % 4096;
    madvise((char *) start - offset, size + offset, MADV_HUGEPAGE);
}

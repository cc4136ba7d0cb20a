/* The part of DLPack 1.x's binary interface that is needed to read a tensor's description. */
#ifndef GRADARRAY_DLPACK_ABI_H
#define GRADARRAY_DLPACK_ABI_H

#include <stdint.h>

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} ExportedTensor;

typedef struct {
    uint32_t major, minor;
    void *older_table;
    void *owning_functions[3];
    int (*describe)(void *object, ExportedTensor *out);
} ExchangeTable;

#endif

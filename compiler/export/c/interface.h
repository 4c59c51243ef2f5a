/* Written by ongrain: the interface of a compiled model.
 *
 * Only the names of the functions differ from one model to another, and a program may include
 * several of these headers. If it uses <dlpack/dlpack.h>, it includes that first.
 */

#ifndef ONGRAIN_TYPES_H
#define ONGRAIN_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifndef DLPACK_DLPACK_H_
/* As much of DLPack as these functions take. */
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum {
  kDLInt = 0,
  kDLUInt = 1,
  kDLFloat = 2,
  kDLBfloat = 4,
  kDLComplex = 5,
  kDLBool = 6
} DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes; /* 1 */
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* In elements. NULL means dense and row-major. */
  uint64_t byte_offset;
} DLTensor;
#endif

typedef enum {
  ONGRAIN_OK = 0,
  ONGRAIN_BAD_ARGUMENT = 1,  /* Nothing has run, and no tensor has changed. */
  ONGRAIN_CHECK_FAILED = 2,  /* One of the model's own, such as of an index. */
  ONGRAIN_OUT_OF_MEMORY = 3,
  ONGRAIN_BAD_WEIGHTS = 4,   /* The file is missing, cut short or another library's. */
  ONGRAIN_BAD_DEVICE = 5     /* This machine cannot run the code, or the GPU's driver failed. */
} OngrainStatus;

/* An extent or a stride that is known only once the inputs are. */
#define ONGRAIN_DYNAMIC (-1)

/* An input or an output. Fields may be added at the end. */
typedef struct {
  const char *name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape;
  const int64_t *strides; /* A tensor of other strides is copied on every run. */
  int32_t is_donated;     /* Of an input: whether a run may overwrite it. */
  int32_t donor;          /* Of an output: the input to pass again for an update in place, or -1. */
} OngrainSpec;

/* Zero is the default of each field after the first. Fields may be added at the end. */
typedef struct {
  size_t size;     /* sizeof(OngrainOptions) */
  int32_t threads; /* For a CPU, with the caller's. By default, one for each of its processors. */
  int32_t gpu;     /* For a GPU: its ordinal, */
  void *stream;    /* and a CUstream of its primary context. By default, the legacy stream. */
} OngrainOptions;

/* The memory of one run at a time. Contexts share the weights and the threads. */
typedef struct OngrainContext OngrainContext;

#endif

#ifdef __cplusplus
extern "C" {
#endif

size_t ongrain_MODEL_input_count(void);
size_t ongrain_MODEL_output_count(void);

/* NULL past the last. */
const OngrainSpec *ongrain_MODEL_input(size_t position);
const OngrainSpec *ongrain_MODEL_output(size_t position);

/* `options` may be NULL. A failure too sets `*context`: ask it for the error, and destroy it. */
OngrainStatus ongrain_MODEL_create(const OngrainOptions *options, OngrainContext **context);

/* Sets all but `data` of each output to what a run on such inputs gives, and each of `bytes`,
 * unless that is NULL, to the memory which the output needs. No input's data is read. The device
 * is the GPU if any input is there. The shapes and strides are the context's, and last until it
 * describes again or is destroyed. */
OngrainStatus ongrain_MODEL_describe_outputs(
    OngrainContext *context, const DLTensor *inputs, size_t input_count,
    DLTensor *outputs, size_t output_count, size_t *bytes);

/* Returns once the results are in the outputs' memory. Tensors may have any strides, and may
 * overlap. For a GPU, each may be on it or on the host. */
OngrainStatus ongrain_MODEL_run(
    OngrainContext *context, const DLTensor *inputs, size_t input_count,
    const DLTensor *outputs, size_t output_count);

/* Why the context's last call failed, or "". The text lasts until its next call. */
const char *ongrain_MODEL_error(const OngrainContext *context);

/* Ignores NULL. */
void ongrain_MODEL_destroy(OngrainContext *context);

#ifdef __cplusplus
}
#endif

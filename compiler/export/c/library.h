/* What the files of a library share. Only interface.h's names are seen from outside. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>

#include "interface.h"

#define TRY(call)                     \
  do {                                \
    OngrainStatus status_ = (call);   \
    if (status_) return status_;      \
  } while (0)

/* As plan.ll has it. */
typedef struct {
  const int64_t *instructions, *places;
  const void *const *kernels;
} Plan;

/* The model, which tables.py writes. Its slots run: inputs, outputs, constants, the arena. */
extern const struct Program {
  size_t inputs, outputs, constants;
  const OngrainSpec *specs; /* The inputs', then the outputs'. */
  const bool *is_donor;     /* For each input, whether an output lives in it. */
  size_t arena_bytes;

  Plan plan;
  int64_t end;
  const char *const *failures; /* For each instruction, the message if it is a failed check. */
  size_t most_buffers, counters, most_threads, scratch_stride;

  const char *weights_name, *weights_start;
  size_t weights_start_bytes, weights_bytes;
  const size_t *constant_offsets;

  const char *processor;
  const char *features; /* LLVM's names, each between two commas. */
} program;

/* Where a tensor's elements lie. */
typedef struct {
  const OngrainSpec *spec;
  char *data;
  int64_t steps[MOST_DIMENSIONS]; /* Strides in bytes. */
  uintptr_t low, high;            /* The first address and one past the last; equal if empty. */
} View;

typedef struct {
  View given;
  View used;      /* By the kernels. */
  bool is_staged; /* Whether that is a temporary of its own. */
} Argument;

struct OngrainContext {
  const struct Program *program; /* It tells another library's context from this one's. */
  pthread_mutex_t lock;
  OngrainStatus created;
  Argument *arguments;
  char **bases; /* For each slot. */
  struct Device *device;
  char error[1024];
};

/* interface.c */
__attribute__((format(printf, 3, 4)))
OngrainStatus fail(OngrainContext *, OngrainStatus, const char *format, ...);
OngrainStatus out_of_memory(OngrainContext *, size_t bytes);

/* views.c */
size_t element_bytes(const OngrainSpec *);
/* `strides` may be NULL. False if the addresses overflow. */
bool make_view(View *, const OngrainSpec *, void *data, const int64_t *strides);
size_t compiled_bytes(const OngrainSpec *);
bool has_compiled_strides(const View *);
bool may_repeat(const View *);
bool may_overlap(const View *, const View *);
bool is_same(const View *, const View *);
void copy_elements(const View *target, const View *source);
bool has_equal_elements(const View *, const View *);

/* staging.c */
OngrainStatus run_staged(OngrainContext *);

/* weights.c */
OngrainStatus map_weights(OngrainContext *, char **weights);
void unmap_weights(char *weights);

/* processor.c */
OngrainStatus check_processor(OngrainContext *);

/* cpu.c. The device sets the bases of the constants and the arena, and is closed even if it could
 * not be opened. */
OngrainStatus open_device(OngrainContext *, const OngrainOptions *);
void close_device(OngrainContext *);
OngrainStatus allocate(OngrainContext *, size_t bytes, char **memory);
void release(OngrainContext *, char *memory);
OngrainStatus execute(OngrainContext *);

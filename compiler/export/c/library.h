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

/* These three are plan.ll's. */
typedef struct {
  const int64_t *instructions, *places;
  const void *const *kernels;
} Plan;

typedef struct {
  char **table; /* Room for the pointers of any one instruction. */
  Plan plan;
  char **bases; /* For each slot. */
  int64_t *counters, *sizes;
} Call;

int64_t follow(Call *, int64_t position);

/* The model, which tables.py writes. Its slots run: inputs, outputs, constants, the arena. */
extern const struct Program {
  size_t inputs, outputs, constants;
  const OngrainSpec *specs; /* The inputs', then the outputs'. */
  const bool *is_donor;     /* For each input, whether an output lives in it. */
  size_t arena_bytes;

  Plan plan;
  int64_t end;
  const char *const *failures; /* For each instruction, the message if it is a failed check. */
  size_t most_buffers, counters;

  const char *weights_name, *weights_start;
  size_t weights_start_bytes, weights_bytes;
  const size_t *constant_offsets;
} program;

/* Where a tensor's elements lie. */
typedef struct {
  const OngrainSpec *spec;
  char *data;
  int64_t steps[MOST_DIMENSIONS]; /* Strides in bytes. */
  uintptr_t low, high;            /* The first address and one past the last; equal if empty. */
  bool is_on_gpu;
} View;

typedef struct {
  View given;
  View used;       /* By the kernels. */
  char *temporary; /* Kept from the first run that needs it. */
} Argument;

enum { NO_GPU = -1 };

struct OngrainContext {
  const struct Program *program; /* It tells another library's context from this one's. */
  pthread_mutex_t lock;
  OngrainStatus created;
  Argument *arguments;
  Call call;
  char *weights, *arena;
  int gpu;
  struct Device *device;
  char error[1024];
};

/* interface.c */
__attribute__((format(printf, 3, 4)))
OngrainStatus fail(OngrainContext *, OngrainStatus, const char *format, ...);
OngrainStatus out_of_memory(OngrainContext *, size_t bytes);
OngrainStatus stopped_at(OngrainContext *, int64_t position);

/* views.c */
size_t element_bytes(const OngrainSpec *);
/* `strides` may be NULL. False if the addresses overflow. */
bool make_view(View *, const OngrainSpec *, void *data, const int64_t *strides);
size_t compiled_bytes(const OngrainSpec *);
bool has_compiled_strides(const View *);
bool has_same_steps(const View *, const View *);
bool has_gaps(const View *);
bool may_repeat(const View *);
bool may_overlap(const View *, const View *);
bool is_same(const View *, const View *);
void copy_elements(const View *target, const View *source);
bool has_equal_elements(const View *, const View *);

/* staging.c */
OngrainStatus run_staged(OngrainContext *);
OngrainStatus transfer_on_host(OngrainContext *, const View *target, const View *source);

/* weights.c */
OngrainStatus map_weights(OngrainContext *, char **weights);
void unmap_weights(char *weights);

/* cpu.c or gpu.c. Opening sets the context's weights and GPU. Even one that failed is closed. */
OngrainStatus open_device(OngrainContext *, const OngrainOptions *);
void close_device(OngrainContext *);
bool is_within_reach(const View *); /* Whether kernels can use its address. */
OngrainStatus enter_device(OngrainContext *);
void leave_device(void);
/* These are called between the last two. */
OngrainStatus allocate(OngrainContext *, size_t bytes, char **memory);
void release(char *memory);
OngrainStatus transfer(OngrainContext *, const View *target, const View *source);
OngrainStatus execute(OngrainContext *);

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

/* These are those of measures.py, size_table.py and sizing.py. A position is one in the table, and
 * an operand is a number, or else the complement of a position. */
typedef struct {
  size_t input;
  int axis;
  bool is_stride;
} Measure;

typedef struct {
  int64_t operation, left, right;
} Row;

typedef struct {
  size_t position;
  const char *name, *sources;
} Symbol;

typedef struct {
  size_t position; /* Of what must be at least 0. */
  const char *reason;
} Condition;

struct Sizing {
  size_t length, measure_count, constant_count, symbol_count, condition_count;
  const Measure *measures;
  const int64_t *constants;
  const Row *rows;
  const Symbol *symbols;
  const Condition *conditions; /* The two ends of each symbol's range come first. */
  const int64_t *geometries;   /* Operands: the extent and the stride of each axis of each spec. */
};

/* The model, which tables.py writes. Its slots run: inputs, outputs, constants, the arena, null. */
extern const struct Program {
  size_t inputs, outputs, constants;
  const OngrainSpec *specs; /* The inputs', then the outputs'. */
  const bool *is_donor;     /* For each input, whether an output lives in it. */
  int64_t arena_bytes;      /* An operand. */
  struct Sizing sizing;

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

/* On the device. It grows as runs need it, and is kept. */
typedef struct {
  char *data;
  size_t bytes;
} Memory;

typedef struct {
  int64_t shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
} Geometry;

typedef struct {
  OngrainSpec spec;             /* At the sizes of the present call, which are in `geometry`. */
  Geometry geometry, described; /* The second is what the caller was last told of an output. */
  View given;
  View used; /* By the kernels. */
  Memory temporary;
} Argument;

enum { NO_GPU = -1 };

struct OngrainContext {
  const struct Program *program; /* It tells another library's context from this one's. */
  pthread_mutex_t lock;
  OngrainStatus created;
  Argument *arguments;
  Call call;
  char *weights;
  Memory arena;
  int gpu;
  struct Device *device;
  char error[1024];
};

/* interface.c */
__attribute__((format(printf, 3, 4)))
OngrainStatus fail(OngrainContext *, OngrainStatus, const char *format, ...);
OngrainStatus out_of_memory(OngrainContext *, size_t bytes);
OngrainStatus stopped_at(OngrainContext *, int64_t position);
OngrainStatus check_shape(OngrainContext *, size_t slot, const DLTensor *);

/* sizes.c */
OngrainStatus bind_sizes(OngrainContext *, const DLTensor *inputs);
int64_t size_of(const OngrainContext *, int64_t operand);
OngrainStatus with_symbols(OngrainContext *, OngrainStatus);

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
OngrainStatus reserve(OngrainContext *, Memory *, size_t bytes);
OngrainStatus reserve_arena(OngrainContext *);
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

/* Runs the plan on this machine's processors. The first context maps the weights, and the last one
 * to go unmaps them and ends the pool's threads. */

#include "cpu.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, PAGE = 4096, WORTH_HUGE_PAGES = 1 << 22 };

/* These are pool.ll's. It calls this a Team, but for the last field. */
struct Device {
  Call call;
  char *scratch;
  int64_t scratch_stride, threads;
  Memory memory; /* Of the scratch. */
};

void reset(void), grow(int64_t threads), dismiss(void);

static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static size_t contexts;
static char *weights;
static atomic_int_least64_t pool_threads;

static void lock(void) { pthread_mutex_lock(&sharing); }

static void unlock(void) { pthread_mutex_unlock(&sharing); }

static void end_workers(void) {
  dismiss();
  pool_threads = 1;
}

static void start_workers(int64_t threads) {
  sigset_t all, callers; /* The process's signals are for its own threads. */
  sigfillset(&all);
  lock();
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  grow(threads);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  if (pool_threads < threads) pool_threads = threads;
  unlock();
}

/* The child has none of the workers, and perhaps locks that they held. */
static void after_fork_in_child(void) {
  reset();
  pool_threads = 1;
  unlock();
}

/* glibc's own, behind pthread_atfork and a C compiler's start files, of which none is linked. */
extern void *__dso_handle;
int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *owner);
void __cxa_finalize(void *owner);

__attribute__((constructor)) static void load(void) {
  reset();
  pool_threads = 1;
  __register_atfork(lock, unlock, after_fork_in_child, &__dso_handle);
}

/* Neither a worker nor a handler of forks may outlast this code. */
__attribute__((destructor)) static void unload(void) {
  lock();
  end_workers();
  unlock();
  __cxa_finalize(&__dso_handle);
}

OngrainStatus allocate(OngrainContext *context, size_t bytes, char **memory) {
  bool is_large = bytes >= WORTH_HUGE_PAGES;
  void *start;
  if (posix_memalign(&start, is_large ? getpagesize() : CACHE_LINE, bytes))
    return out_of_memory(context, bytes);
  if (is_large) madvise(start, bytes, MADV_HUGEPAGE);
  *memory = start;
  return ONGRAIN_OK;
}

void release(char *memory) { free(memory); }

bool is_within_reach(const View *view) {
  return (uintptr_t)view->data % element_bytes(view->spec) == 0;
}

OngrainStatus transfer(OngrainContext *context, const View *target, const View *source) {
  return transfer_on_host(context, target, source);
}

OngrainStatus enter_device(OngrainContext *context) { return ONGRAIN_OK; }

void leave_device(void) {}

static int64_t available_threads(void) {
  cpu_set_t allowed;
  bool is_known = !sched_getaffinity(0, sizeof allowed, &allowed);
  return is_known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
}

static OngrainStatus share_weights(OngrainContext *context) {
  lock();
  contexts++;
  OngrainStatus status = weights ? ONGRAIN_OK : map_weights(context, &weights);
  context->weights = weights;
  unlock();
  return status;
}

/* As pool.py lays it out. */
static OngrainStatus reserve_scratch(OngrainContext *context) {
  struct Device *device = context->device;
  size_t bytes;
  device->scratch_stride = (size_of(context, on_cpu.scratch_bytes) / PAGE + 2) * PAGE;
  if (__builtin_mul_overflow(device->threads, device->scratch_stride, &bytes))
    return out_of_memory(context, SIZE_MAX);
  TRY(reserve(context, &device->memory, bytes));
  device->scratch = device->memory.data;
  return ONGRAIN_OK;
}

OngrainStatus open_device(OngrainContext *context, const OngrainOptions *options) {
  if (options->threads < 0)
    return fail(context, ONGRAIN_BAD_ARGUMENT,
                "options.threads cannot be %d; pass a count, or 0 for one on each processor",
                options->threads);
  if (options->gpu || options->stream)
    return fail(context, ONGRAIN_BAD_ARGUMENT,
                "options.gpu and options.stream are for a GPU, and this library runs on a CPU; "
                "leave them 0");
  TRY(check_processor(context));
  int64_t threads = options->threads ? options->threads : available_threads();
  struct Device *device = context->device = malloc(sizeof *device);
  if (!device) return out_of_memory(context, sizeof *device);
  *device = (struct Device){
      .call = context->call,
      .threads = threads < on_cpu.most_threads ? threads : on_cpu.most_threads,
  };
  TRY(share_weights(context));
  return reserve_scratch(context);
}

void close_device(OngrainContext *context) {
  struct Device *device = context->device;
  if (!device) return;
  release(device->memory.data);
  free(device);
  lock();
  if (--contexts == 0) {
    end_workers();
    unmap_weights(weights);
    weights = NULL;
  }
  unlock();
}

OngrainStatus execute(OngrainContext *context) {
  struct Device *device = context->device;
  TRY(reserve_scratch(context));
  if (pool_threads < device->threads) start_workers(device->threads);
  for (int64_t at = -1; (at = follow(&device->call, at + 1)) != program.end;)
    TRY(stopped_at(context, at));
  return ONGRAIN_OK;
}

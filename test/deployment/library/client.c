/* Uses ./model.so as a service might, and writes its outputs. The inputs come on stdin.
 * Runs on several threads, in the child of a fork and after a reload must all agree. */

#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

#define CALL(name) ((__typeof__(ongrain_model_##name) *)dlsym(library, "ongrain_model_" #name))

enum { INPUTS = 2, OUTPUTS = 3, THREADS = 2 };

static void *library;
static DLTensor inputs[INPUTS];
static void *expected[OUTPUTS];

static OngrainContext *create(void) {
  OngrainContext *context;
  OngrainStatus status = CALL(create)(&(OngrainOptions){sizeof(OngrainOptions), 3}, &context);
  if (status) fprintf(stderr, "%s\n", CALL(error)(context)), exit(status);
  return context;
}

static void run(OngrainContext *context) {
  DLTensor outputs[OUTPUTS] = {0};
  size_t bytes[OUTPUTS];
  assert(!CALL(describe_outputs)(context, inputs, INPUTS, outputs, OUTPUTS, bytes));
  for (int n = 0; n < OUTPUTS; n++) outputs[n].data = malloc(bytes[n]);
  assert(!CALL(run)(context, inputs, INPUTS, outputs, OUTPUTS));
  for (int n = 0; n < OUTPUTS; n++) {
    if (!expected[n]) {
      expected[n] = memcpy(malloc(bytes[n]), outputs[n].data, bytes[n]);
      assert(write(1, expected[n], bytes[n]) == (ssize_t)bytes[n]);
    }
    assert(!memcmp(expected[n], outputs[n].data, bytes[n]));
    free(outputs[n].data);
  }
}

static void *run_once(void *unused) {
  OngrainContext *context = create();
  run(context);
  CALL(destroy)(context);
  return unused;
}

/* The child runs the context, if there is one. */
static void fork_and_run(OngrainContext *context) {
  int status;
  if (fork() == 0) {
    if (context) run(context), CALL(destroy)(context);
    _exit(0);
  }
  assert(wait(&status) > 0 && status == 0);
}

static void read_input(int n) {
  const OngrainSpec *spec = CALL(input)(n);
  size_t bytes = spec->dtype.bits / 8;
  int64_t *shape = malloc(spec->ndim * sizeof *shape);
  for (int axis = 0; axis < spec->ndim; axis++) bytes *= shape[axis] = spec->shape[axis];
  /* Off its alignment, so that it goes through a temporary. */
  inputs[n] = (DLTensor){malloc(bytes + 1), {kDLCPU, 0}, spec->ndim, spec->dtype, shape, NULL, 1};
  assert(fread((char *)inputs[n].data + 1, 1, bytes, stdin) == bytes);
}

int main(int argc, char **argv) {
  assert((library = dlopen("./model.so", RTLD_NOW)));
  for (int n = 0; n < INPUTS; n++) read_input(n);
  OngrainContext *context = create();
  run(context);
  pthread_t threads[THREADS];
  for (int n = 0; n < THREADS; n++) pthread_create(&threads[n], NULL, run_once, NULL);
  for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
  if (argc > 1 && !strcmp(argv[1], "fork")) fork_and_run(context);
  CALL(destroy)(context);

  dlclose(library);
  assert(!dlopen("./model.so", RTLD_NOW | RTLD_NOLOAD));
  if (argc > 1 && !strcmp(argv[1], "fork")) fork_and_run(NULL);
  assert((library = dlopen("./model.so", RTLD_NOW)));
  run_once(NULL);
  dlclose(library);

  for (int n = 0; n < INPUTS; n++) free(inputs[n].data), free(inputs[n].shape);
  for (int n = 0; n < OUTPUTS; n++) free(expected[n]);
}

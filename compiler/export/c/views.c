/* The geometry of strided tensors. */

#include "library.h"

#include <stdlib.h>
#include <string.h>

size_t element_bytes(const OngrainSpec *spec) { return spec->dtype.bits / 8; }

static bool is_empty(const OngrainSpec *spec) {
  for (int axis = 0; axis < spec->ndim; axis++)
    if (spec->shape[axis] == 0) return true;
  return false;
}

/* A stride that is never taken may be anything, so its step is 0. */
bool make_view(View *view, const OngrainSpec *spec, void *data, const int64_t *strides) {
  *view = (View){.spec = spec, .data = data, .low = (uintptr_t)data, .high = (uintptr_t)data};
  if (is_empty(spec)) return true;
  int64_t size = element_bytes(spec), dense = 1;
  for (int axis = spec->ndim - 1; axis >= 0; axis--) {
    int64_t extent = spec->shape[axis], reach;
    if (extent == 1) continue;
    if (__builtin_mul_overflow(strides ? strides[axis] : dense, size, &view->steps[axis]) ||
        __builtin_mul_overflow(view->steps[axis], extent - 1, &reach))
      return false;
    uintptr_t *end = reach < 0 ? &view->low : &view->high;
    if (__builtin_add_overflow(*end, reach, end)) return false;
    dense *= extent;
  }
  if (__builtin_add_overflow(view->high, size, &view->high)) return false;
  return view->high - view->low <= INT64_MAX;
}

/* From the first element to the end of the last, gaps included. */
size_t compiled_bytes(const OngrainSpec *spec) {
  View view;
  make_view(&view, spec, NULL, spec->strides);
  return view.high;
}

bool has_same_steps(const View *a, const View *b) {
  return !memcmp(a->steps, b->steps, a->spec->ndim * sizeof *a->steps);
}

bool has_compiled_strides(const View *view) {
  View compiled;
  make_view(&compiled, view->spec, NULL, view->spec->strides);
  return has_same_steps(view, &compiled);
}

/* False if each dimension clears those inside it. */
bool may_repeat(const View *view) {
  const OngrainSpec *spec = view->spec;
  if (is_empty(spec)) return false;
  for (int axis = 0; axis < spec->ndim; axis++) {
    int64_t step = llabs(view->steps[axis]), reach = element_bytes(spec);
    for (int inner = 0; inner < spec->ndim; inner++)
      if (inner != axis && llabs(view->steps[inner]) <= step)
        reach += llabs(view->steps[inner]) * (spec->shape[inner] - 1);
    if (spec->shape[axis] > 1 && step < reach) return true;
  }
  return false;
}

/* Whether its range may hold bytes of no element. */
bool has_gaps(const View *view) {
  size_t bytes = element_bytes(view->spec);
  for (int axis = 0; axis < view->spec->ndim; axis++) bytes *= view->spec->shape[axis];
  return bytes != view->high - view->low || may_repeat(view);
}

bool may_overlap(const View *a, const View *b) {
  if (a->is_on_gpu != b->is_on_gpu || a->low == a->high || b->low == b->high) return false;
  return a->low < b->high && b->low < a->high;
}

/* Of two views of one shape and type. */
bool is_same(const View *a, const View *b) {
  return a->data == b->data && a->is_on_gpu == b->is_on_gpu && has_same_steps(a, b);
}

typedef bool Visit(char *a, char *b, size_t bytes);

/* Visits the runs of bytes that hold the same elements of both, until a visit returns false. */
static bool walk(const View *a, char *in_a, const View *b, char *in_b, int axis, Visit *visit) {
  const OngrainSpec *spec = a->spec;
  int64_t size = element_bytes(spec);
  if (axis == spec->ndim) return visit(in_a, in_b, size);
  if (axis == spec->ndim - 1 && a->steps[axis] == size && b->steps[axis] == size)
    return visit(in_a, in_b, size * spec->shape[axis]);
  for (int64_t n = 0; n < spec->shape[axis]; n++)
    if (!walk(a, in_a + n * a->steps[axis], b, in_b + n * b->steps[axis], axis + 1, visit))
      return false;
  return true;
}

static bool assign(char *a, char *b, size_t bytes) { return memcpy(a, b, bytes); }

static bool compare(char *a, char *b, size_t bytes) { return !memcmp(a, b, bytes); }

void copy_elements(const View *target, const View *source) {
  if (!is_empty(target->spec)) walk(target, target->data, source, source->data, 0, assign);
}

bool has_equal_elements(const View *a, const View *b) {
  return is_empty(a->spec) || walk(a, a->data, b, b->data, 0, compare);
}

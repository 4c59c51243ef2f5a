/* From the inputs' shapes to all the sizes of a run. size_table.py explains the table. */

#include "library.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MOST (INT64_MAX / 2)

enum { ADD, MULTIPLY, DIVIDE, MIN, MAX };

int64_t size_of(const OngrainContext *context, int64_t operand) {
  return operand < 0 ? context->call.sizes[~operand] : operand;
}

static int64_t measure(const Measure *measure, const DLTensor *inputs) {
  const DLTensor *tensor = &inputs[measure->input];
  if (!measure->is_stride) return tensor->shape[measure->axis];
  if (tensor->strides) return tensor->strides[measure->axis];
  int64_t dense = 1;
  for (int axis = measure->axis + 1; axis < tensor->ndim; axis++)
    if (__builtin_mul_overflow(dense, tensor->shape[axis], &dense)) return 0;
  return dense;
}

/* False if the value is too large, and is not to be used. */
static bool apply(int64_t operation, int64_t a, int64_t b, int64_t *value) {
  bool overflows = false;
  switch (operation) {
    case ADD: overflows = __builtin_add_overflow(a, b, value); break;
    case MULTIPLY: overflows = __builtin_mul_overflow(a, b, value); break;
    case DIVIDE: *value = a / b - (a % b < 0); break;
    case MIN: *value = a < b ? a : b; break;
    case MAX: *value = a > b ? a : b; break;
  }
  return !overflows && -MOST <= *value && *value <= MOST;
}

static bool evaluate(int64_t *values, const DLTensor *inputs) {
  const struct Sizing *sizing = &program.sizing;
  int64_t *next = values;
  for (size_t n = 0; n < sizing->measure_count; n++) *next++ = measure(&sizing->measures[n], inputs);
  for (size_t n = 0; n < sizing->constant_count; n++) *next++ = sizing->constants[n];
  bool fits = true;
  for (const Row *row = sizing->rows; next < values + sizing->length; row++)
    fits &= apply(row->operation, values[row->left], values[row->right], next++);
  return fits;
}

/* Adds to an error what each symbol is, and which inputs say so. */
OngrainStatus with_symbols(OngrainContext *context, OngrainStatus status) {
  for (size_t n = 0; n < program.sizing.symbol_count; n++) {
    const Symbol *symbol = &program.sizing.symbols[n];
    size_t used = strlen(context->error);
    snprintf(context->error + used, sizeof context->error - used, "%s%s = %" PRId64 " by %s",
             n ? ", " : "; here ", symbol->name, context->call.sizes[symbol->position],
             symbol->sources);
  }
  return status;
}

static OngrainStatus check_conditions(OngrainContext *context, size_t count) {
  for (size_t n = 0; n < count; n++) {
    const Condition *condition = &program.sizing.conditions[n];
    if (context->call.sizes[condition->position] < 0)
      return with_symbols(context, fail(context, ONGRAIN_BAD_ARGUMENT, "the program needs that %s",
                                        condition->reason));
  }
  return ONGRAIN_OK;
}

/* The inputs' ranks must have been checked. Their shapes are checked here. */
OngrainStatus bind_sizes(OngrainContext *context, const DLTensor *inputs) {
  bool fits = evaluate(context->call.sizes, inputs);
  TRY(check_conditions(context, 2 * program.sizing.symbol_count));
  if (!fits)
    return with_symbols(context,
                        fail(context, ONGRAIN_BAD_ARGUMENT, "the sizes are too large to address"));
  const int64_t *operand = program.sizing.geometries;
  for (size_t slot = 0; slot < program.inputs + program.outputs; slot++) {
    Argument *argument = &context->arguments[slot];
    for (int axis = 0; axis < argument->spec.ndim; axis++) {
      argument->geometry.shape[axis] = size_of(context, *operand++);
      argument->geometry.strides[axis] = size_of(context, *operand++);
    }
  }
  for (size_t n = 0; n < program.inputs; n++) TRY(check_shape(context, n, &inputs[n]));
  return check_conditions(context, program.sizing.condition_count);
}

/* From the tensors that a caller has to the buffers that kernels assume.
 *
 * Kernels assume the compiled strides, aligned pointers, and that what they write aliases nothing.
 * A tensor that fits is used where it lies. Any other goes through a temporary: an input before the
 * kernels, and an output after them. An output with a donor is one buffer with that input.
 */

#include "library.h"

static bool fits(const View *view) {
  return (uintptr_t)view->data % element_bytes(view->spec) == 0 && has_compiled_strides(view);
}

/* With any of the first `count` arguments, but for a donor that lies exactly there. */
static bool overlaps(const Argument *arguments, size_t slot, size_t count) {
  const View *view = &arguments[slot].given;
  for (size_t other = 0; other < count; other++) {
    const View *theirs = &arguments[other].given;
    if (other == slot || !may_overlap(view, theirs)) continue;
    if ((int64_t)other != view->spec->donor || !is_same(view, theirs)) return true;
  }
  return false;
}

static OngrainStatus use_temporary(OngrainContext *context, Argument *argument) {
  const OngrainSpec *spec = argument->given.spec;
  char *memory;
  TRY(allocate(context, compiled_bytes(spec), &memory));
  make_view(&argument->used, spec, memory, spec->strides);
  argument->is_staged = true;
  return ONGRAIN_OK;
}

static OngrainStatus stage_input(OngrainContext *context, size_t slot) {
  Argument *input = &context->arguments[slot];
  const OngrainSpec *spec = input->given.spec;
  if (fits(&input->given) &&
      !(spec->is_donated && overlaps(context->arguments, slot, program.inputs))) {
    input->used = input->given;
    return ONGRAIN_OK;
  }
  TRY(use_temporary(context, input));
  copy_elements(&input->used, &input->given);
  if (may_repeat(&input->used) && !has_equal_elements(&input->used, &input->given))
    return fail(context, ONGRAIN_BAD_ARGUMENT,
                "input '%.500s': the program was compiled for strides that keep several elements "
                "in one place, and this tensor's differ; compile it for this tensor's layout",
                spec->name);
  return ONGRAIN_OK;
}

static OngrainStatus stage_output(OngrainContext *context, size_t slot) {
  Argument *output = &context->arguments[slot];
  if (!fits(&output->given) || overlaps(context->arguments, slot, program.inputs + program.outputs))
    TRY(use_temporary(context, output));
  else
    output->used = output->given;
  if (output->given.spec->donor >= 0) {
    Argument *donor = &context->arguments[output->given.spec->donor];
    if (!is_same(&output->used, &donor->given)) copy_elements(&output->used, &donor->given);
    donor->used = output->used;
  }
  return ONGRAIN_OK;
}

static OngrainStatus stage_and_run(OngrainContext *context) {
  Argument *arguments = context->arguments;
  size_t count = program.inputs + program.outputs;
  for (size_t slot = 0; slot < program.inputs; slot++)
    if (!program.is_donor[slot]) TRY(stage_input(context, slot));
  for (size_t slot = program.inputs; slot < count; slot++) TRY(stage_output(context, slot));
  for (size_t slot = 0; slot < count; slot++) context->bases[slot] = arguments[slot].used.data;
  TRY(execute(context));
  for (size_t slot = program.inputs; slot < count; slot++)
    if (arguments[slot].is_staged) copy_elements(&arguments[slot].given, &arguments[slot].used);
  return ONGRAIN_OK;
}

OngrainStatus run_staged(OngrainContext *context) {
  OngrainStatus status = stage_and_run(context);
  for (size_t slot = 0; slot < program.inputs + program.outputs; slot++) {
    Argument *argument = &context->arguments[slot];
    if (argument->is_staged) release(context, argument->used.data);
    argument->is_staged = false;
  }
  return status;
}

/* From the tensors that a caller has to the buffers that kernels assume.
 *
 * Kernels assume the compiled strides, aligned pointers on their device, and that what they write
 * aliases nothing. A tensor that fits is used where it lies. Any other goes through a temporary: an
 * input before the kernels, and an output after them. An output is one buffer with its donor.
 */

#include "library.h"

/* What the memory held is lost. Under runs that keep growing, it seldom moves. */
OngrainStatus reserve(OngrainContext *context, Memory *memory, size_t bytes) {
  if (memory->data && bytes <= memory->bytes) return ONGRAIN_OK;
  size_t roomy = memory->bytes + memory->bytes / 2;
  if (bytes < roomy) bytes = roomy;
  release(memory->data);
  *memory = (Memory){0};
  TRY(allocate(context, bytes, &memory->data));
  memory->bytes = bytes;
  return ONGRAIN_OK;
}

OngrainStatus reserve_arena(OngrainContext *context) {
  TRY(reserve(context, &context->arena, size_of(context, program.arena_bytes)));
  context->call.bases[program.inputs + program.outputs + program.constants] = context->arena.data;
  return ONGRAIN_OK;
}

/* Only an input's compiled strides can repeat. */
OngrainStatus transfer_on_host(OngrainContext *context, const View *target, const View *source) {
  copy_elements(target, source);
  if (may_repeat(target) && !has_equal_elements(target, source))
    return fail(context, ONGRAIN_BAD_ARGUMENT,
                "input '%.500s': the program was compiled for strides that keep several elements "
                "in one place, and this tensor's differ; compile it for this tensor's layout",
                target->spec->name);
  return ONGRAIN_OK;
}

static bool fits(const View *view) { return is_within_reach(view) && has_compiled_strides(view); }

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

static OngrainStatus choose_memory(OngrainContext *context, Argument *argument, bool is_at_risk) {
  const OngrainSpec *spec = argument->given.spec;
  if (fits(&argument->given) && !is_at_risk) {
    argument->used = argument->given;
    return ONGRAIN_OK;
  }
  TRY(reserve(context, &argument->temporary, compiled_bytes(spec)));
  make_view(&argument->used, spec, argument->temporary.data, spec->strides);
  argument->used.is_on_gpu = context->gpu != NO_GPU;
  return ONGRAIN_OK;
}

static OngrainStatus update(OngrainContext *context, const View *target, const View *source) {
  return is_same(target, source) ? ONGRAIN_OK : transfer(context, target, source);
}

OngrainStatus run_staged(OngrainContext *context) {
  Argument *arguments = context->arguments;
  size_t count = program.inputs + program.outputs;
  TRY(reserve_arena(context));
  for (size_t slot = 0; slot < program.inputs; slot++) {
    if (program.is_donor[slot]) continue;
    Argument *input = &arguments[slot];
    bool is_at_risk = program.specs[slot].is_donated && overlaps(arguments, slot, program.inputs);
    TRY(choose_memory(context, input, is_at_risk));
    TRY(update(context, &input->used, &input->given));
  }
  for (size_t slot = program.inputs; slot < count; slot++) {
    TRY(choose_memory(context, &arguments[slot], overlaps(arguments, slot, count)));
    if (program.specs[slot].donor < 0) continue;
    Argument *donor = &arguments[program.specs[slot].donor];
    donor->used = arguments[slot].used;
    TRY(update(context, &donor->used, &donor->given));
  }
  for (size_t slot = 0; slot < count; slot++) context->call.bases[slot] = arguments[slot].used.data;
  TRY(execute(context));
  for (size_t slot = program.inputs; slot < count; slot++)
    TRY(update(context, &arguments[slot].given, &arguments[slot].used));
  return ONGRAIN_OK;
}

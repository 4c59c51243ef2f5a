/* The functions that a user calls. Every argument is checked here, before anything runs. */

#include "library.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

OngrainStatus fail(OngrainContext *context, OngrainStatus status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(context->error, sizeof context->error, format, values);
  va_end(values);
  return status;
}

OngrainStatus out_of_memory(OngrainContext *context, size_t bytes) {
  return fail(context, ONGRAIN_OUT_OF_MEMORY, "could not allocate %zu bytes", bytes);
}

/* For where the plan has stopped before its end: at a failed check, or else only to pause. */
OngrainStatus stopped_at(OngrainContext *context, int64_t position) {
  const char *message = program.failures[position];
  return message ? fail(context, ONGRAIN_CHECK_FAILED, "%s", message) : ONGRAIN_OK;
}

/* Tensors */

static bool is_on_gpu(const DLTensor *tensor) {
  return tensor->device.device_type == kDLCUDA || tensor->device.device_type == kDLCUDAManaged;
}

__attribute__((format(printf, 3, 4)))
static OngrainStatus refuse(OngrainContext *context, size_t slot, const char *format, ...) {
  char problem[256];
  va_list values;
  va_start(values, format);
  vsnprintf(problem, sizeof problem, format, values);
  va_end(values);
  const char *role = slot < program.inputs ? "input" : "output";
  return fail(context, ONGRAIN_BAD_ARGUMENT, "%s '%.500s': %s", role, program.specs[slot].name,
              problem);
}

static OngrainStatus check_count(OngrainContext *context, const char *role, const DLTensor *tensors,
                                 size_t count, size_t wanted) {
  if (count != wanted)
    return fail(context, ONGRAIN_BAD_ARGUMENT, "%s: got %zu, and the program has %zu", role, count,
                wanted);
  if (count && !tensors) return fail(context, ONGRAIN_BAD_ARGUMENT, "%s: the array is NULL", role);
  return ONGRAIN_OK;
}

static OngrainStatus check_type(OngrainContext *context, size_t slot, const DLTensor *tensor) {
  const OngrainSpec *spec = &program.specs[slot];
  DLDataType found = tensor->dtype, wanted = spec->dtype;
  if (found.code != wanted.code || found.bits != wanted.bits || found.lanes != wanted.lanes)
    return refuse(context, slot,
                  "its dtype (code, bits, lanes) is {%d, %d, %d}, and the program was compiled for "
                  "{%d, %d, %d}",
                  found.code, found.bits, found.lanes, wanted.code, wanted.bits, wanted.lanes);
  if (tensor->ndim != spec->ndim)
    return refuse(context, slot, "its ndim is %d, and the program was compiled for %d",
                  tensor->ndim, spec->ndim);
  if (tensor->ndim && !tensor->shape) return refuse(context, slot, "its shape is NULL");
  return ONGRAIN_OK;
}

OngrainStatus check_shape(OngrainContext *context, size_t slot, const DLTensor *tensor) {
  const OngrainSpec *spec = &context->arguments[slot].spec;
  for (int axis = 0; axis < spec->ndim; axis++) {
    int64_t found = tensor->shape[axis], wanted = spec->shape[axis];
    if (found == wanted && found >= 0) continue;
    bool varies = program.specs[slot].shape[axis] == ONGRAIN_DYNAMIC;
    OngrainStatus status =
        refuse(context, slot, "its shape[%d] is %" PRId64 ", and the program %s %" PRId64, axis,
               found, varies ? "needs" : "was compiled for", wanted);
    return varies ? with_symbols(context, status) : status;
  }
  return ONGRAIN_OK;
}

static OngrainStatus check_device(OngrainContext *context, size_t slot, const DLTensor *tensor) {
  int type = tensor->device.device_type, id = tensor->device.device_id;
  if (type == kDLCPU || type == kDLCUDAHost) return ONGRAIN_OK;
  if (context->gpu == NO_GPU || !is_on_gpu(tensor))
    return refuse(context, slot, "its device_type is %d, and the program takes kDLCPU%s", type,
                  context->gpu == NO_GPU ? "" : " or kDLCUDA");
  if (type == kDLCUDA && id != context->gpu)
    return refuse(context, slot, "it is on GPU %d, and the context on GPU %d", id, context->gpu);
  return ONGRAIN_OK;
}

static OngrainStatus check_call(OngrainContext *context, const DLTensor *inputs, size_t input_count,
                                const DLTensor *outputs, size_t output_count) {
  TRY(check_count(context, "inputs", inputs, input_count, program.inputs));
  TRY(check_count(context, "outputs", outputs, output_count, program.outputs));
  for (size_t n = 0; n < input_count; n++) TRY(check_type(context, n, &inputs[n]));
  return bind_sizes(context, inputs);
}

static OngrainStatus bind(OngrainContext *context, size_t slot, const DLTensor *tensor) {
  View *view = &context->arguments[slot].given;
  TRY(check_device(context, slot, tensor));
  uintptr_t data;
  if (__builtin_add_overflow((uintptr_t)tensor->data, tensor->byte_offset, &data) ||
      !make_view(view, &context->arguments[slot].spec, (void *)data, tensor->strides))
    return refuse(context, slot, "its strides or its byte_offset reach outside of memory");
  view->is_on_gpu = is_on_gpu(tensor);
  if (!tensor->data && view->low != view->high) return refuse(context, slot, "its data is NULL");
  if (slot >= program.inputs && may_repeat(view))
    return refuse(context, slot, "it has elements that overlap one another");
  return ONGRAIN_OK;
}

static OngrainStatus run(OngrainContext *context, const DLTensor *inputs, const DLTensor *outputs) {
  for (size_t n = 0; n < program.inputs; n++) TRY(bind(context, n, &inputs[n]));
  for (size_t n = 0; n < program.outputs; n++) {
    TRY(check_type(context, program.inputs + n, &outputs[n]));
    TRY(check_shape(context, program.inputs + n, &outputs[n]));
    TRY(bind(context, program.inputs + n, &outputs[n]));
  }
  TRY(enter_device(context));
  OngrainStatus status = run_staged(context);
  leave_device();
  return status;
}

static OngrainStatus describe(OngrainContext *context, const DLTensor *inputs, DLTensor *outputs,
                              size_t *bytes) {
  DLDevice device = {kDLCPU, 0};
  for (size_t n = 0; n < program.inputs; n++)
    if (is_on_gpu(&inputs[n]) && context->gpu != NO_GPU) device = (DLDevice){kDLCUDA, context->gpu};
  for (size_t n = 0; n < program.outputs; n++) {
    Argument *output = &context->arguments[program.inputs + n];
    const OngrainSpec *spec = &output->spec;
    output->described = output->geometry;
    outputs[n] = (DLTensor){
        .data = outputs[n].data,
        .device = device,
        .ndim = spec->ndim,
        .dtype = spec->dtype,
        .shape = output->described.shape,
        .strides = output->described.strides,
    };
    if (bytes) bytes[n] = compiled_bytes(spec);
  }
  return ONGRAIN_OK;
}

/* Contexts */

static OngrainStatus open_context(OngrainContext *context, const OngrainOptions *given) {
  OngrainOptions options = {0};
  if (given) {  /* A caller that was built for an older library knows fewer of them. */
    if (given->size < sizeof given->size || given->size > sizeof options)
      return fail(context, ONGRAIN_BAD_ARGUMENT,
                  "options.size is %zu; set it to sizeof(OngrainOptions), which is %zu",
                  given->size, sizeof options);
    memcpy(&options, given, given->size);
  }
  size_t arguments = program.inputs + program.outputs;
  context->arguments = calloc(arguments, sizeof(Argument));
  Call *call = &context->call;
  call->plan = program.plan;
  call->table = calloc(program.most_buffers, sizeof(char *));
  call->bases = calloc(arguments + program.constants + 2, sizeof(char *));
  call->counters = calloc(program.counters, sizeof(int64_t));
  call->sizes = calloc(program.sizing.length, sizeof(int64_t));
  if (!context->arguments || !call->table || !call->bases || !call->counters || !call->sizes)
    return out_of_memory(context, arguments * sizeof(Argument));
  for (size_t slot = 0; slot < arguments; slot++) {
    Argument *argument = &context->arguments[slot];
    argument->spec = program.specs[slot];
    argument->spec.shape = argument->geometry.shape;
    argument->spec.strides = argument->geometry.strides;
  }
  TRY(open_device(context, &options));
  TRY(enter_device(context));
  OngrainStatus status = reserve_arena(context); /* A symbolic size is 0 until a call binds it. */
  leave_device();
  for (size_t n = 0; n < program.constants; n++)
    call->bases[arguments + n] = context->weights + program.constant_offsets[n];
  return status;
}

static void close_context(OngrainContext *context) {
  if (!context->created && !enter_device(context)) {
    for (size_t slot = 0; slot < program.inputs + program.outputs; slot++)
      release(context->arguments[slot].temporary.data);
    release(context->arena.data);
    leave_device();
  }
  close_device(context);
  free(context->call.sizes);
  free(context->call.counters);
  free(context->call.bases);
  free(context->call.table);
  free(context->arguments);
}

static bool is_ours(const OngrainContext *context) {
  return context && context->program == &program;
}

/* Calls on one context take turns. One that could not be created keeps its error. */
static OngrainStatus begin_call(OngrainContext *context) {
  if (!is_ours(context)) return ONGRAIN_BAD_ARGUMENT;
  TRY(context->created);
  pthread_mutex_lock(&context->lock);
  context->error[0] = '\0';
  return ONGRAIN_OK;
}

static OngrainStatus end_call(OngrainContext *context, OngrainStatus status) {
  pthread_mutex_unlock(&context->lock);
  return status;
}

/* The interface */

size_t ongrain_MODEL_input_count(void) { return program.inputs; }

size_t ongrain_MODEL_output_count(void) { return program.outputs; }

const OngrainSpec *ongrain_MODEL_input(size_t position) {
  return position < program.inputs ? &program.specs[position] : NULL;
}

const OngrainSpec *ongrain_MODEL_output(size_t position) {
  return position < program.outputs ? &program.specs[program.inputs + position] : NULL;
}

OngrainStatus ongrain_MODEL_create(const OngrainOptions *options, OngrainContext **result) {
  if (!result) return ONGRAIN_BAD_ARGUMENT;
  OngrainContext *context = *result = calloc(1, sizeof *context);
  if (!context) return ONGRAIN_OUT_OF_MEMORY;
  context->program = &program;
  context->gpu = NO_GPU;
  pthread_mutex_init(&context->lock, NULL);
  return context->created = open_context(context, options);
}

OngrainStatus ongrain_MODEL_describe_outputs(OngrainContext *context, const DLTensor *inputs,
                                             size_t input_count, DLTensor *outputs,
                                             size_t output_count, size_t *bytes) {
  TRY(begin_call(context));
  OngrainStatus status = check_call(context, inputs, input_count, outputs, output_count);
  return end_call(context, status ? status : describe(context, inputs, outputs, bytes));
}

OngrainStatus ongrain_MODEL_run(OngrainContext *context, const DLTensor *inputs, size_t input_count,
                                const DLTensor *outputs, size_t output_count) {
  TRY(begin_call(context));
  OngrainStatus status = check_call(context, inputs, input_count, outputs, output_count);
  return end_call(context, status ? status : run(context, inputs, outputs));
}

const char *ongrain_MODEL_error(const OngrainContext *context) {
  if (!context) return "the context is NULL";
  return is_ours(context) ? context->error : "the context is not one of this library's";
}

void ongrain_MODEL_destroy(OngrainContext *context) {
  if (!is_ours(context)) return;
  close_context(context);
  pthread_mutex_destroy(&context->lock);
  free(context);
}

/* Prints MiniLM's embedding of a sentence, given as token numbers. No Python runs.
 *
 *   ongrain compile model.onnx --target cpu --emit library -o minilm.so
 *   cc examples/embed.c -I. minilm.so -Wl,-rpath,'$ORIGIN' -o embed
 *   ./embed 101 7592 2088 102
 *
 * The model is onnx/model.onnx of Xenova/all-MiniLM-L6-v2, on Hugging Face. Its batch and its
 * length stay symbolic, so the one library takes a sentence of any length, with no padding.
 */

#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

enum { MOST_TOKENS = 512 };

int main(int argc, char **argv) {
  int tokens = argc - 1;
  if (tokens < 1 || tokens > MOST_TOKENS) {
    fprintf(stderr, "usage: %s TOKEN... (up to %d)\n", argv[0], MOST_TOKENS);
    return 1;
  }
  int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS] = {0}, shape[] = {1, tokens};
  for (int n = 0; n < tokens; n++) ids[n] = atoll(argv[n + 1]), mask[n] = 1;

  DLTensor input = {.device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLInt, 64, 1}, .shape = shape};
  DLTensor inputs[] = {input, input, input}, output = {0};
  inputs[0].data = ids, inputs[1].data = mask, inputs[2].data = types;

  OngrainContext *model;
  size_t bytes;
  OngrainStatus status = ongrain_minilm_create(NULL, &model);
  if (!status) status = ongrain_minilm_describe_outputs(model, inputs, 3, &output, 1, &bytes);
  if (!status) output.data = malloc(bytes);
  if (!status) status = ongrain_minilm_run(model, inputs, 3, &output, 1);
  if (status) fprintf(stderr, "%s\n", ongrain_minilm_error(model));

  /* The output has a row for each token, and the embedding is their mean. */
  const float *rows = output.data;
  for (int64_t column = 0; !status && column < output.shape[2]; column++) {
    float sum = 0;
    for (int n = 0; n < tokens; n++) sum += rows[n * output.strides[1] + column];
    printf("%.9g\n", sum / tokens);
  }
  free(output.data);
  ongrain_minilm_destroy(model);
  return status;
}

/* Calls a compiled model from C. It feeds ROWS by COLUMNS ones to a model with one f32 input.
 *
 *     irc-compile model.onnx -o net.so
 *     cc embed.c -I. ./net.so -o embed
 *     ./embed net.weights ROWS COLUMNS
 */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s WEIGHTS ROWS COLUMNS\n", argv[0]);
        return 2;
    }
    net_model *model = net_open(argv[1], 0);
    if (!model) {
        fprintf(stderr, "%s\n", net_error(NULL));
        return 1;
    }

    int64_t shape[] = {atoll(argv[2]), atoll(argv[3])};
    float *ones = malloc(shape[0] * shape[1] * sizeof *ones);
    for (int64_t i = 0; ones && i < shape[0] * shape[1]; i++) ones[i] = 1;
    DLTensor input = {.data = ones, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
    DLTensor outputs[NET_OUTPUTS];

    int status = net_run(model, &input, outputs);
    if (status) {
        fprintf(stderr, "%s\n", net_error(model));
    } else {
        int64_t count = 1;
        for (int axis = 0; axis < outputs[0].ndim; axis++) count *= outputs[0].shape[axis];
        for (int64_t i = 0; i < count; i++) printf("%.9g\n", ((float *)outputs[0].data)[i]);
    }
    free(ones);
    net_close(model);
    return status != 0;
}

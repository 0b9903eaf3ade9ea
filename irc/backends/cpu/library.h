/* A model compiled by irc.
 *
 * Inputs:$inputs
 * Outputs:$outputs
 * Variables:$variables
 */
#ifndef IRC_${NET}_H
#define IRC_${NET}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The part of DLPack that is needed. To use all of it, include dlpack.h first. */
#if !defined(DLPACK_DLPACK_H_) && !defined(IRC_DLTENSOR)
#define IRC_DLTENSOR
enum { kDLCPU = 1 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };
typedef struct { int32_t device_type, device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* NULL, or those of a dense row-major tensor. */
    uint64_t byte_offset;
} DLTensor;
#endif

#define ${NET}_INPUTS $input_count
#define ${NET}_OUTPUTS $output_count
#define ${NET}_VARIABLES $variable_count

/* One call at a time. Handles are independent, and share the pages of their weights. */
typedef struct ${net}_model ${net}_model;

/* NULL on failure, and ${net}_error(NULL) says why. The path is UTF-8. 0 threads means one for each core. */
${net}_model *${net}_open(const char *weights_path, int threads);

/* 0 on success. The outputs are filled in, and stay valid until the handle's next call. */
int ${net}_run(${net}_model *, const DLTensor *inputs, DLTensor *outputs);

/* Why the last call failed. */
const char *${net}_error(${net}_model *);

/* Forget the state that calls have left. */
void ${net}_reset(${net}_model *);

/* Each of these three gives 0 on success. */

/* Keep the first `length` items of each variable that calls append to. */
int ${net}_trim(${net}_model *, int64_t length);

/* Fills in `value`, which is read-only and stays valid until the handle's next ${net}_get_state. */
int ${net}_get_state(${net}_model *, int variable, DLTensor *value);

/* Copies `value`. Its type and rank are checked here, and its sizes by the next run. */
int ${net}_set_state(${net}_model *, int variable, const DLTensor *value);

void ${net}_close(${net}_model *);

#ifdef __cplusplus
}
#endif
#endif

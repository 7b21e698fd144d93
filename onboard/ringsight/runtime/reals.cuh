// Tensors are FP32 or FP16. Without cuda_fp16.h, the kernels compile under g++ as well.

// A plain C++ compiler must bring its own load and store for Half.
struct Half { unsigned short bits; };

__device__ inline float load(const float* from) { return *from; }
__device__ inline void store(float* to, float value) { *to = value; }

#ifdef __CUDACC__
__device__ inline float load(const Half* from) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(from->bits));
    return value;
}
__device__ inline void store(Half* to, float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to->bits) : "f"(value));
}
#endif

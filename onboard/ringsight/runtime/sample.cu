// From a camera's bytes to a network's input in one pass. It knows no lens, only the table.
// No shared memory and no barriers here or in decode.cu: the tests also run them under g++.

struct Plane {
    const unsigned char* pixels;
    int width, height, stride, halved;  // stride: bytes from one pixel to the next
};

// The mean of the square of 2^level pixels that one pixel of the halved plane stands for.
template <int Channels>
__device__ void add_block(const Plane& plane, int x, int y, int level, float weight, float* sums) {
    const int side = 1 << level;
    weight /= side * side;
    for (int row = y * side; row < (y + 1) * side; ++row) {
        const unsigned char* pixel = plane.pixels + (row * plane.width + x * side) * plane.stride;
        for (int column = 0; column < side; ++column, pixel += plane.stride)
            for (int channel = 0; channel < Channels; ++channel)
                sums[channel] += weight * pixel[channel];
    }
}

template <int Channels>
__device__ void sample_plane(const Plane& plane, float x, float y, int halvings, float* sums) {
    const int level = halvings > plane.halved ? halvings - plane.halved : 0;
    const float shrink = 1.0f / (1 << (level + plane.halved));
    const int last_x = (plane.width >> level) - 1, last_y = (plane.height >> level) - 1;
    x = fminf(fmaxf((x + 0.5f) * shrink - 0.5f, 0.0f), (float)last_x);
    y = fminf(fmaxf((y + 0.5f) * shrink - 0.5f, 0.0f), (float)last_y);
    const int left = (int)x, top = (int)y;
    const int right = left < last_x ? left + 1 : left, bottom = top < last_y ? top + 1 : top;
    const float across = x - left, down = y - top;
    add_block<Channels>(plane, left, top, level, (1 - across) * (1 - down), sums);
    add_block<Channels>(plane, right, top, level, across * (1 - down), sums);
    add_block<Channels>(plane, left, bottom, level, (1 - across) * down, sums);
    add_block<Channels>(plane, right, bottom, level, across * down, sums);
}

// `frame` holds the planes end to end, without padding. `first_stride` is 3 for BGR, 4 for BGRx
// and 1 for YUV, whose `chroma_stride` is 2 for NV12 and 1 for I420.
extern "C" __global__ void sample(
    const unsigned char* frame, int width, int height, int first_stride, int chroma_stride,
    const float* bgr_from_yuv, const float* positions, const unsigned char* levels, int count,
    Real* tensor) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const int level = levels[index];
    const float x = positions[2 * index], y = positions[2 * index + 1];
    const Plane first = {frame, width, height, first_stride, 0};
    float bgr[3] = {0, 0, 0};
    if (level == UNSEEN) {
        bgr[0] = bgr[1] = bgr[2] = FILL_LEVEL;
    } else if (first_stride > 1) {
        sample_plane<3>(first, x, y, level, bgr);
    } else {
        float yuv[3] = {0, 0, 0};
        sample_plane<1>(first, x, y, level, yuv);
        Plane chroma = {frame + width * height, (width + 1) / 2, (height + 1) / 2, chroma_stride, 1};
        sample_plane<1>(chroma, x, y, level, yuv + 1);
        chroma.pixels += chroma_stride == 2 ? 1 : chroma.width * chroma.height;
        sample_plane<1>(chroma, x, y, level, yuv + 2);
        for (int channel = 0; channel < 3; ++channel) {
            const float* row = bgr_from_yuv + 4 * channel;
            const float value = row[0] * yuv[0] + row[1] * yuv[1] + row[2] * yuv[2] + row[3];
            bgr[channel] = fminf(fmaxf(value, 0.0f), 255.0f);
        }
    }
    for (int channel = 0; channel < 3; ++channel)
        store(tensor + channel * count + index, bgr[2 - channel] * (1.0f / 255));
}

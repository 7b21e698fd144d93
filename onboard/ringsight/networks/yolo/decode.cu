// Keeps the network's large outputs on the GPU: only candidates and boxed masks are copied back.

// One thread an anchor. Row 0 of `rows` holds two counts: candidates, and anchors with a score
// that is not finite. Each later row is an anchor's number, and then a candidate as in head.py.
extern "C" __global__ void select_candidates(
    const Prediction* predictions, int anchors, int end_to_end, int classes, int masks,
    float min_score, float* rows) {
    const int anchor = blockIdx.x * blockDim.x + threadIdx.x;
    if (anchor >= anchors) return;
    const Prediction* first = predictions + (end_to_end ? anchor * (6 + masks) : anchor);
    const int step = end_to_end ? 1 : anchors;
    float score = load(first + 4 * step), sum = score;
    float best = end_to_end ? load(first + 5) : 0.0f;
    for (int label = 1; label < classes && !end_to_end; ++label) {
        const float value = load(first + (4 + label) * step);
        sum += value;
        if (value > score) score = value, best = label;
    }
    if (!isfinite(sum)) atomicAdd((int*)rows + 1, 1);
    if (!(score > min_score)) return;
    float* row = rows + (1 + atomicAdd((int*)rows, 1)) * (7 + masks);
    row[0] = anchor;
    for (int side = 0; side < 4; ++side) row[1 + side] = load(first + side * step);
    row[5] = score;
    row[6] = best;
    const Prediction* coefficients = first + (end_to_end ? 6 : 4 + classes) * step;
    for (int mask = 0; mask < masks; ++mask) row[7 + mask] = load(coefficients + mask * step);
}

// One row of blocks an object. A job is its window (x, y, width, height, atlas x, atlas y) and
// then its coefficients.
extern "C" __global__ void mask_logits(
    const Prototype* prototypes, int masks, int grid_width, int grid_height, const float* jobs,
    float* atlas, int atlas_width) {
    const float* job = jobs + blockIdx.y * (6 + masks);
    const int cell = blockIdx.x * blockDim.x + threadIdx.x, width = (int)job[2];
    const int x = cell % width, y = cell / width;
    if (y >= (int)job[3]) return;
    const Prototype* under = prototypes + ((int)job[1] + y) * grid_width + (int)job[0] + x;
    float logit = 0;
    for (int mask = 0; mask < masks; ++mask)
        logit += job[6 + mask] * load(under + mask * grid_width * grid_height);
    atlas[((int)job[5] + y) * atlas_width + (int)job[4] + x] = logit;
}

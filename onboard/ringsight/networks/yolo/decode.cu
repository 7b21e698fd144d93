// Keeps the network's large outputs on the GPU: only candidates and boxed masks are copied back.

enum Form { COLUMNS, LIST, YOLOV5 };  // as in head.py

// One thread an anchor. Row 0 of `rows` holds two counts: candidates, and anchors with a score
// that is not finite. Each later row is an anchor's number, and then a row of `Head.select`.
extern "C" __global__ void select_candidates(
    const Prediction* predictions, int anchors, int form, int classes, int extras,
    float min_score, float* rows) {
    const int anchor = blockIdx.x * blockDim.x + threadIdx.x;
    if (anchor >= anchors) return;
    const int first_score = form == YOLOV5 ? 5 : 4;
    const int first_extra = form == LIST ? 6 : first_score + classes;
    const Prediction* first = predictions + anchor * (form == COLUMNS ? 1 : first_extra + extras);
    const int step = form == COLUMNS ? anchors : 1;
    float score = load(first + first_score * step), sum = score;
    float best = form == LIST ? load(first + 5) : 0.0f;
    for (int label = 1; label < classes; ++label) {
        const float value = load(first + (first_score + label) * step);
        sum += value;
        if (value > score) score = value, best = label;
    }
    if (form == YOLOV5) score *= load(first + 4);
    if (!isfinite(sum + score)) atomicAdd((int*)rows + 1, 1);
    if (!(score > min_score)) return;
    float* row = rows + (1 + atomicAdd((int*)rows, 1)) * (7 + extras);
    row[0] = anchor;
    for (int side = 0; side < 4; ++side) row[1 + side] = load(first + side * step);
    row[5] = score;
    row[6] = best;
    for (int extra = 0; extra < extras; ++extra)
        row[7 + extra] = load(first + (first_extra + extra) * step);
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

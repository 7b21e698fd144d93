# The simulator's panoramic annular lens.
ringsight_lens: 1
model: ring
size_px: [1024, 1024]
center_px: [511.5, 511.5]
radii_px: [150, 500]
field_deg: [30, 100]

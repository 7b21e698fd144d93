ringsight_lens: 1
model: ring
size_px: [1280, 960]
center_px: [645, 476]
radii_px: [176, 470]
field_deg: [45, 120]

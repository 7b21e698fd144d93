# The lens of these images.
ringsight_lens: 2
model: kannala_brandt
focal_px: [30.5, 30.25]
skew_px: [0.02, 0.0]
size_px: [96, 96]
field_deg: [0.0, 88.0]
valid_deg: [0.0, 100.0]
tangential: [0.001, -0.0005]
distortion: [-0.01, 0.002]
center_px: [47.75, 47.25]

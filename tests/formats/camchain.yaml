cam0:
  camera_model: pinhole
  intrinsics: [60, 60, 47.5, 47.5]
  distortion_model: equidistant
  distortion_coeffs: [0, 0, 0, 0]
  resolution: [96, 96]
cam1:
  camera_model: pinhole
  intrinsics: [30, 30, 47.5, 47.5]
  distortion_model: equidistant
  distortion_coeffs: [0, 0, 0, 0]
  resolution: [96, 96]

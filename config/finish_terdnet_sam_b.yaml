# The second stage of the shipped terdnet-sam-b, which teaches it that twin images are unchanged.
architecture:
  encoder: sam-b
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
working_pixels: 49152 # 256 x 192
threshold: 0.7

scenes: 400
validation_scenes: 20
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]

steps: 100
batch: 8
optimiser: muon
learning_rate: 0.0002
weight_decay: 0.1
feature_dropout: 0.1
twin_share: 0.15
dice_weight: 0.15
sample_iterations: true

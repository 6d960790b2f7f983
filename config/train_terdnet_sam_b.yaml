# The shipped terdnet-sam-b: the paper's widths, with five options on.
architecture:
  encoder: sam-b
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
  kept_channels: 192
  refiner: 16
working_pixels: 56576 # 272 x 208
threshold: 0.98
outline: 0.87

scenes: 700
validation_scenes: 10
scene_tokens: [16, 12]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.2

steps: 800
batch: 8
optimiser: muon
learning_rate: 0.004
weight_decay: 0.1
feature_dropout: 0.2
appearance_dropout: 0.7
twin_share: 0.02
dice_weight: 0.15
small_weight: 4
coarse_weight: 0.5
sample_iterations: true

# The first stage of the shipped terdnet-sam-b: the paper's widths, with three options on.
architecture:
  encoder: sam-b
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
working_pixels: 49152 # 256 x 192
threshold: 0.7

scenes: 800
validation_scenes: 20
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]

steps: 1200
batch: 8
optimiser: muon
learning_rate: 0.0015
weight_decay: 0.1
feature_dropout: 0.1
twin_share: 0.0
dice_weight: 0.15
sample_iterations: true

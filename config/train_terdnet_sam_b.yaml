# The recipe of the shipped terdnet-sam-b: the paper's widths, with three options on.
architecture:
  encoder: sam-b
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
working_pixels: 110592 # 384 x 288
threshold: 0.5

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
dice_weight: 0.15
sample_iterations: true

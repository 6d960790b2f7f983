# The shipped terdnet-sam-b: the weights of release 0.7, fine-tuned at several scales.
architecture:
  encoder: sam-b
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
  kept_channels: 192
  refiner: 16
working_pixels: 56576 # 272 x 208
max_working_pixels: 56576
threshold: 0.7
outline: 0.5

scenes: 1400
validation_scenes: 100
scene_tokens: [28, 21]
scales:
  - {tokens: [10, 10], batch: 6, field: [0.18, 0.6]}
  - {tokens: [17, 13], batch: 4}
  - {tokens: [14, 14], batch: 4, field: [0.25, 0.7]}
  - {tokens: [28, 21], batch: 2, field: [0.5, 1]}
echoes: 6
held_out: [boofcv_rooms, lund]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.25
people: 200

steps: 1155
batch: 16
optimiser: muon
learning_rate: 0.001
weight_decay: 0.1
settled_share: 0.1
feature_dropout: 0.1
appearance_dropout: 0.5
twin_share: 0.01
balance_classes: false
dice_weight: 0.3
small_weight: 8
coarse_weight: 0.4
sample_iterations: true

# The shipped terdnet-dino: a narrow TERDNet on the whole of DINOv2-S.
architecture:
  encoder: dinov2-s-16
  radius: 3
  projected: 8
  fused: 128
  hidden: 64
  iterations: 3
  upsampler: [64, 32, 16, 8]
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
  kept_channels: 128
  matching_heads: 2
  refiner: 16
  tolerant_refiner: true
working_pixels: 61440 # 288 x 208
max_working_pixels: 196608
threshold: 0.7
outline: 0.3

scenes: 2200
validation_scenes: 100
scene_tokens: [28, 21]
scales:
  - {tokens: [10, 10], batch: 10, field: [0.18, 0.6]}
  - {tokens: [18, 13], batch: 5, field: [0.5, 1]}
  - {tokens: [18, 13], batch: 5}
  - {tokens: [18, 13], batch: 5}
  - {tokens: [14, 11], batch: 8}
  - {tokens: [28, 20], batch: 2}
echoes: 7
held_out: [boofcv_rooms, lund]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.25
people: 400

steps: 5765
batch: 16
optimiser: muon
learning_rate: 0.002
weight_decay: 0.05
settled_share: 0.1
feature_dropout: 0.1
appearance_dropout: 0.3
twin_share: 0.01
balance_classes: false
dice_weight: 0.3
small_weight: 8
coarse_weight: 0.4
sample_iterations: true
seed: 1

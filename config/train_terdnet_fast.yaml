# The shipped terdnet-fast: a narrow TERDNet on the first half of DINOv2-S.
architecture:
  encoder: dinov2-s-half
  radius: 3
  projected: 4
  fused: 64
  hidden: 48
  iterations: 3
  upsampler: [32, 16, 8, 8]
  normalise_features: true
  absolute_difference: true
  correlation_peaks: true
  kept_channels: 96
  matching_heads: 1
  refiner: 8
  tolerant_refiner: true
working_pixels: 76800 # 320 x 240
max_working_pixels: 147456
threshold: 0.7
outline: 0.5

scenes: 1400
validation_scenes: 100
scene_tokens: [28, 21]
scales:
  - {tokens: [10, 10], batch: 10, field: [0.18, 0.6]}
  - {tokens: [16, 12], batch: 6, field: [0.5, 1]}
  - {tokens: [16, 12], batch: 6}
  - {tokens: [20, 15], batch: 4}
  - {tokens: [24, 18], batch: 4}
  - {tokens: [36, 24], batch: 2}
echoes: 5
held_out: [boofcv_rooms, lund]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.25
people: 400

steps: 3443
batch: 16
optimiser: muon
learning_rate: 0.005
weight_decay: 0.1
settled_share: 0.1
feature_dropout: 0.1
appearance_dropout: 0.3
twin_share: 0.01
balance_classes: false
dice_weight: 0.3
small_weight: 8
coarse_weight: 0.4
sample_iterations: true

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
  refiner: 8
working_pixels: 49152 # 256 x 192
threshold: 0.96
outline: 0.88

scenes: 700
validation_scenes: 10
scene_tokens: [16, 12]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.2

steps: 1600
batch: 8
optimiser: muon
learning_rate: 0.008
weight_decay: 0.1
feature_dropout: 0.15
twin_share: 0.02
dice_weight: 0.15
small_weight: 3
coarse_weight: 0.5
sample_iterations: true

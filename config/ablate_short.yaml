# A narrow TERDNet on synthetic changes, for running `terdnet ablate` on a CPU.
architecture:
  encoder: dinov2-s-half
  projected: 16
  fused: 64
  hidden: 32
  upsampler: [64, 16, 8, 8]
  normalise_features: true
  kept_channels: 64
input_size: [256, 192]
threshold: 0.8

scenes: 700
validation_scenes: 10
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.2

steps: 400
batch: 8
optimiser: muon
learning_rate: 0.008
weight_decay: 0.1
twin_share: 0.02
dice_weight: 0.15
sample_iterations: true

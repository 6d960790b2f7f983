# TERDNet on VL-CMU-CD, as in its paper and its authors' code.
architecture:
  encoder: sam-b
  rectified_correlation: true
  upsampler_bias: true
input_size: [1024, 1024]

benchmark: vl-cmu-cd
rotations: true
flips: true
twin_share: 0
feature_cache: 0 # All of them would take hundreds of gigabytes.

epochs: 100
batch: 4
learning_rate: 0.0001
max_gradient: 0
checkpoint_steps: 500

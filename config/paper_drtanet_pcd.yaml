# DR-TANet on TSUNAMI and GSV together, as in its paper and its authors' code.
architecture: drtanet
working_pixels: 229376 # A whole panorama. To test on crops, give 65536.
scene_tokens: [8, 8] # Crops are trained on at 256 x 256.

benchmark: pcd
fold: 0
crop_step: 56
rotations: true
twin_share: 0
balance_classes: false

epochs: 150
batch: 16
learning_rate: 0.001
schedule: linear
max_gradient: 0
checkpoint_steps: 500

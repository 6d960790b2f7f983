# One connected patch of change. Its bounding box and area are in the live image's pixels.
uint32 x
uint32 y
uint32 width
uint32 height
uint32 area
float32 confidence  # The network's mean score over the patch, from 0 to 1.

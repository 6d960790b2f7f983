# What became of one camera frame. Only COMPARED says anything about change.
string COMPARED="compared"
string RECORDED="recorded"
string NO_POSE="no pose"
string NO_KEYFRAME="no keyframe"
string NOT_ALIGNED="not aligned"
string UNUSABLE_IMAGE="unusable image"

std_msgs/Header header  # The image's own.
string status
string reason  # Why no event can follow, where the status does not say. Usually empty.
string detail  # Why, in words.
string[] notices  # Faults that were worked around, and that someone should mend.

int64 keyframe_id -1  # -1 when there is none.
float32 distance  # Metres from the keyframe. NaN without poses.
float32 angle  # Degrees from the keyframe.

float32 changed_fraction  # Of the image's pixels.
float32 valid_fraction
Region[] regions  # Largest first.
uint64[] event_ids  # Of the open events that this frame shows.

float32 latency  # Seconds from the image's arrival to its result.

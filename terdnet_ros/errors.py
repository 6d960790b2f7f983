"""Failures that a user can act on. Their messages are shown without a traceback."""


class TerdnetError(Exception):
    """Base of every expected failure."""


class InputError(TerdnetError):
    """An image, bag, file or setting cannot be used."""


class NoPoseError(TerdnetError):
    """The camera's pose at an image's stamp is unknown."""


class PoseNotYetError(NoPoseError):
    """The pose is unknown for now, but a message still under way may bring it."""


class NotAlignedError(TerdnetError):
    """Two images cannot be brought into one view."""


class UnusableImageError(TerdnetError):
    """An image shows too little to compare."""


class MapError(TerdnetError):
    """The keyframe map cannot be read or written."""


class ModelError(TerdnetError):
    """The network cannot be loaded or gave no usable output."""


class RetentionError(TerdnetError):
    """The misalignment test kept too little of the score."""

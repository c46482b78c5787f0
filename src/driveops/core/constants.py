"""Numbers that a CPU kernel only reads."""

from array import array


class Constants(array):
    """An `array` that nothing changes once it is made, so that a replay may keep it.

    A call that gives a kernel any other `array` is never replayed, since the kernel may report something in it.
    """

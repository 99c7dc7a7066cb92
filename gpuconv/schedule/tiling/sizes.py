"""Round numbers, for tiles."""

MAX_PARTIAL_SUMS = 1 << 22  # that splitting K may store, unless the sum is too long without it


def power_of_two_above(n: float) -> int:
    return 1 << max(int(-(-n // 1)) - 1, 0).bit_length()


def power_of_two_below(n: float) -> int:
    return 1 << (max(int(n), 1).bit_length() - 1)

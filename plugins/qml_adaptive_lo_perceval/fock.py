"""The sizes of Perceval's Fock spaces, and their limits."""

import math

_MOST_MODES = 256
_MOST_PHOTONS = 31  # a mask cannot count higher, and silently matches every state if asked to


def count_states(modes: int, photons: int) -> float:
    """Count the ways to put photons in modes, as a float that is safe in a cost estimate."""
    return float(min(math.comb(max(modes + photons - 1, 0), photons), 10**100))


def check_size(input_state: tuple[int, ...]) -> None:
    """Refuse an input that Perceval cannot represent."""
    modes, photons = len(input_state), sum(input_state)
    if modes > _MOST_MODES or photons > _MOST_PHOTONS:
        raise ValueError(
            f"This circuit has {photons} photons in {modes} modes, but Perceval takes at most "
            f'{_MOST_PHOTONS} photons and {_MOST_MODES} modes. Use fewer, or backend="native".'
        )

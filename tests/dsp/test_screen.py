from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sensed.dsp.screen import Screen
from sensed.lab.signals import gaussian_noise

RATE_HZ, CELL, LENGTH = 250e3, 320, 6000
PLACES = st.integers(0, LENGTH)


@given(
    st.lists(st.tuples(PLACES, st.sampled_from([1, 159, 160, 161, 240, 330]), st.sampled_from([0, 0.5, np.nan]))),
    st.lists(PLACES, max_size=6),
)
def test_just_the_dead_cells_are_taken_out_wherever_the_input_is_cut(faults, cuts):
    iq = gaussian_noise(np.random.default_rng(1), (LENGTH,))
    for first, length, value in faults:
        iq[first : first + length] = value
    expected = []
    for first in range(0, LENGTH, CELL):
        cell = iq[first : first + CELL]
        if np.isfinite(cell).all() and len(set(cell[:160])) > 1 and len(set(cell[-160:])) > 1:
            expected += range(first, first + len(cell))

    screen, edges = Screen(RATE_HZ, floats=True), sorted({0, *cuts, LENGTH})
    live = [stretch for first, end in pairwise(edges) for stretch in screen.process(iq[first:end], first)]
    live += screen.flush()
    assert [first + n for first, samples in live for n in range(len(samples))] == expected
    assert all(np.array_equal(samples, iq[first : first + len(samples)]) for first, samples in live)
    assert screen.dead_samples == LENGTH - len(expected)


def test_a_dead_half_cell_is_found_wherever_two_inputs_meet_in_it():
    iq = gaussian_noise(np.random.default_rng(2), (LENGTH,))
    iq[10 * CELL : 10 * CELL + 160] = 0
    for cut in range(10 * CELL - 10, 11 * CELL + 10):
        screen = Screen(RATE_HZ, floats=False)
        for first, end in pairwise([0, 1000, 2000, cut, LENGTH]):
            screen.process(iq[first:end], first)
        assert screen.dead_samples == CELL

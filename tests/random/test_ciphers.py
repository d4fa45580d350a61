"""The block functions against the known-answer vectors published with Random123."""

import numpy as np
import pytest

from sunsu.engine.primitives.ciphers import philox4x32, threefry2x32

ONES = 0xFFFFFFFF
KNOWN_ANSWERS = [
    (threefry2x32, [0, 0], [0, 0], [0x6B200159, 0x99BA4EFE]),
    (threefry2x32, [ONES] * 2, [ONES] * 2, [0x1CB996FC, 0xBB002BE7]),
    (threefry2x32, [0x13198A2E, 0x03707344], [0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    (philox4x32, [0, 0], [0] * 4, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    (philox4x32, [ONES] * 2, [ONES] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        philox4x32,
        [0xA4093822, 0x299F31D0],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("block", "key", "counter", "expected"), KNOWN_ANSWERS)
def test_known_answers(block, key, counter, expected):
    key, counter = (np.array(words, np.uint32)[:, None] for words in (key, counter))
    assert np.concatenate(block(key, counter)).tolist() == expected

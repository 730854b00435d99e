import gzip
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loudly.importers.files.decompression import inflate


@given(st.lists(st.binary(), min_size=1, max_size=4), st.integers(1, 50))
def test_members_unpack_whole_however_they_arrive(members, size):
    data = b"".join(map(gzip.compress, members)) + bytes(3)
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    assert b"".join(piece for piece, _ in inflate(chunks)) == b"".join(members)


@pytest.mark.parametrize("size", [2**20, 2**20 + 1, 3 * 2**20])
def test_pieces_stay_small_and_all_before_a_cut_is_given(size):
    sizes = []
    with pytest.raises(EOFError):
        sizes.extend(len(piece) for piece, _ in inflate([zlib.compress(bytes(size))[:-4]], "deflate"))
    assert (sum(sizes), max(sizes)) == (size, 2**20)

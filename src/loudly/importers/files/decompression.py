"""Unpacks gzip and deflate data a piece at a time, so that a caller can stop before it grows too large.

The gzip module does not serve: it reads no deflate, and drops what it had unpacked when the data is cut off.
"""

import zlib
from collections.abc import Iterable, Iterator

# zlib's window bits for each packing, by its name in HTTP.
PACKINGS = {"gzip": 31, "deflate": 15}
_PIECE = 2**20
# At each call zlib copies all the input that it has not read yet, so it is given little.
_SLICE = 2**14


def inflate(chunks: Iterable[bytes], packing: str = "gzip") -> Iterator[tuple[bytes, int]]:
    """Each unpacked piece, with the number of packed bytes read so far.

    Raises `zlib.error` for damaged data, and `EOFError` after the last piece of data that is cut off.
    """
    inflater, packed = zlib.decompressobj(PACKINGS[packing]), 0
    for rest in (chunk[at : at + _SLICE] for chunk in chunks for at in range(0, len(chunk), _SLICE)):
        packed += len(rest)
        piece = b""
        # After a full piece, zlib may hold more output although it has taken all the input.
        while rest or len(piece) == _PIECE:
            if inflater.eof:
                # Zeros are padding. Anything else is a further member, as `cat a.gz b.gz` makes.
                if not (rest := rest.lstrip(b"\x00")):
                    break
                inflater = zlib.decompressobj(PACKINGS[packing])
            piece = inflater.decompress(rest, _PIECE)
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield piece, packed - len(rest)
    if not inflater.eof:
        raise EOFError

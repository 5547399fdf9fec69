import contextlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins_sdk._channel import ChannelError, Frame, FrameDecoder, Kind, encode_frame

frames = st.builds(Frame, st.sampled_from(Kind), st.integers(0, 2**64 - 1), st.binary(max_size=80))


@given(st.lists(frames, max_size=8), st.lists(st.integers(0, 800)))
def test_frames_survive_any_chunking(sent, cuts):
    stream = b"".join(encode_frame(*frame) for frame in sent)
    decoder = FrameDecoder(80)
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream)])]
    assert [frame for chunk in chunks for frame in decoder.feed(chunk)] == sent


@given(frames, st.binary(min_size=1, max_size=40).filter(lambda junk: not junk.startswith(b"RM")))
def test_stray_bytes_never_become_a_frame(frame, junk):
    decoder = FrameDecoder(80)
    assert decoder.feed(encode_frame(*frame)) == [frame]
    received = []
    with contextlib.suppress(ChannelError):
        received = decoder.feed(junk + encode_frame(*frame))
    assert received == []


def test_an_oversized_frame_is_refused_at_its_header():
    with pytest.raises(ChannelError):
        FrameDecoder(10).feed(encode_frame(Kind.VALUE, 1, bytes(11))[:-11])

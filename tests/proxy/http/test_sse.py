import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from memlane_memory.for_proxy.helpers import Reply
from memlane_proxy.http.sse import EventReader
from memlane_proxy.wire.chat_completions import ChatCompletions

TEXTS = st.lists(st.text(st.sampled_from('a 好😀\u2028\u2029\x85\n\r":'), max_size=8), min_size=1, max_size=6)


@given(TEXTS, st.sampled_from(["\n", "\r", "\r\n"]), st.sampled_from(["", " "]), st.sets(st.integers(0, 700)))
def test_a_stream_reads_the_same_wherever_it_is_split(texts, end, space, cuts):
    payloads = [json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False) for text in texts]
    data = "".join(f": ping{end}data:{space}{payload}{end}{end}" for payload in [*payloads, "[DONE]"]).encode()
    bounds = sorted({0, len(data), *(cut % len(data) for cut in cuts)})
    reader, reply = EventReader(), Reply()

    events = [event for a, b in pairwise(bounds) for event in reader.feed(data[a:b])]
    lasts = [ChatCompletions().read_event(event.data, reply) for event in events if event.data]

    assert b"".join(event.raw for event in [*events, reader.rest()]) == data
    assert reply.text == "".join(texts)
    assert lasts == [False] * len(texts) + [True]


def test_data_lines_of_one_event_are_joined():
    (event,) = EventReader().feed(b"event: x\ndata: one\ndata:two\n\n")
    assert event.data == b"one\ntwo"

"""What the shipped fit reads from the default embedder's vectors."""

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.memories.terms import Meaning
from memlane_memory.recall.fit import fit_for
from memlane_memory.text.language import language

UNRELATED = ["I think I need a haircut, any ideas?", "What should I do tonight?", "I'm not sure, can you help me?"]


async def test_a_sharpened_request_is_further_from_other_small_talk_and_still_finds_its_subject(multilingual):
    vectorizer = Vectorizer(multilingual)
    [asked] = await vectorizer.vectors(["I think I need a new kettle, any ideas?"], query=True)
    stored = await vectorizer.vectors(["The element of the electric kettle has burnt out.", *UNRELATED], query=False)
    plain = Meaning(asked, await vectorizer.scale(language("en")))

    before, after = stored @ asked, stored @ fit_for(plain.scale).sharpened(plain).vector

    assert after.argmax() == 0
    assert (after[1:] / after[0] < before[1:] / before[0]).all()

"""What the shipped fit reads from the default embedder's vectors."""

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.memories.terms import Meaning
from memlane_memory.recall.fit import fit_for
from memlane_memory.text.language import language


async def test_a_sharpened_request_is_less_like_what_only_sounds_like_it(multilingual):
    vectorizer = Vectorizer(multilingual)
    [asked] = await vectorizer.vectors(["I think I need a new kettle, any ideas?"], query=True)
    said = ["The element of the electric kettle has burnt out.", "I think I need a haircut, any ideas?"]
    stored = await vectorizer.vectors(said, query=False)
    plain = Meaning(asked, await vectorizer.scale(language("en")))

    about, alike = stored @ plain.vector
    still_about, still_alike = stored @ fit_for(plain.scale).sharpened(plain).vector

    assert still_about - still_alike > about - alike + 0.03

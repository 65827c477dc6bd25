"""Persona memory: who the user is (attributes) and what happened to them (events).

- `statements` takes provisional items from the user's own words, with no LLM.
- `extraction` shows an LLM a batch of turns and reads its answer. A small model is asked only for `picked_sentences`.
- `verification` checks that answer's `findings`, and `quoted` locates the text that the answer says is not the user's.
- `learner` enters verified findings, through `changes`. `entries` checks those that go on a list or the agenda.
- `merges` combines related attributes.
- `search` recalls items for a request.
"""

import pytest

from memlane_memory import EmbedderError, Memory, OnnxEmbedder, Scope, Turn
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.options import Options
from memlane_memory.text.language import language
from memlane_proxy.providers.embedders import PRESETS


async def test_a_model_converted_from_safetensors_agrees_with_its_onnx_export(embedder):
    converted = OnnxEmbedder("sentence-transformers/all-MiniLM-L6-v2", file="model.safetensors")
    texts = ["The beagle chewed a cable.", "Invoices are paid on the third working day."]
    ours, theirs = [await Vectorizer(each).vectors(texts, query=True) for each in (converted, embedder)]
    assert (ours @ theirs.T).diagonal().min() > 0.97 and (ours @ theirs.T)[0, 1] < 0.3


async def test_the_multilingual_preset_finds_a_paraphrase_where_the_default_knows_that_it_cannot(tmp_path, embedder):
    assert (await Vectorizer(embedder).scale(language("zh"))).trust < 0.3
    multilingual, options = OnnxEmbedder(PRESETS["multilingual"]), Options(recall_deadline=60)
    async with Memory(tmp_path, embedder=multilingual, options=options) as memory:
        for text in ["一吃花生就浑身起疹子。", *(f"第{n}号会议改到了下午。" for n in range(40))]:
            await memory.remember(Scope(user="li"), Turn(text), "")
        await memory.flush(Scope(user="li"))
        assert "花生" in (await memory.recall(Scope(user="li"), Turn("我对哪种坚果过敏？"), budget=80)).block


def test_a_model_that_cannot_be_converted_is_refused(tmp_path):
    for name, text in {
        "tokenizer.json": "{}",
        "model.safetensors": "",
        "config.json": '{"model_type": "t5", "hidden_act": ""}',
    }.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(EmbedderError, match="only BERT"):
        OnnxEmbedder(str(tmp_path))

import pytest

from memlane_memory.text.reasoning import without_reasoning

pytestmark = pytest.mark.shared_server


@pytest.mark.parametrize(
    "reasoning",
    [
        "<think>Hm.</think>",
        "\n<thought>\nHm.\n</thought>\n\n",
        "<Thought>Hm.</Thought>",
        "<reasoning>Hm </think> hm.</reasoning>",
        "<seed:think>Hm.</seed:think>",
        "<inner_monologue>Hm.</inner_monologue><reflection>Hm.</reflection>",
        "[THINK]Hm.[/THINK]",
        "◁think▷Hm.◁/think▷",
        "<|channel>thought\nHm.<channel|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|begin_of_thought|>Hm.<|end_of_thought|>",
        "<|START_THINKING|>Hm.<|END_THINKING|>",
        '<details type="reasoning" done="true">\n> Hm.\n</details>\n',
        "The template opened this.\n</think>\n\n",
        "The template opened this.</think>",
        "the template opened this</think>\n",
    ],
)
def test_reasoning_is_dropped(reasoning):
    assert without_reasoning(f"{reasoning}Call it Petrel.") == "Call it Petrel."


@pytest.mark.parametrize("text", ["<think>Cut sh", "[THINK]Cut sh", "<|channel>thought\nCut sh"])
def test_reasoning_that_never_ends_leaves_nothing(text):
    assert without_reasoning(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "The model ends its reasoning with </think> and then answers.",
        "It ends with `</think>`.",
        'Split on "</think>" first.',
        "The closing tag is </think>\nand it is easy to miss.",
        "</think> is the closing tag.",
        "Like this:\n```\nhm\n</think>\n```\nSee?",
        "It opens with <think> and closes with\n</think>\nas you see.",
        "模型用</think>结束推理。",
        "[thinking] Well, call it Petrel.",
    ],
)
def test_a_mention_cuts_nothing(text):
    assert without_reasoning(text) == text

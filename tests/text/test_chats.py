"""Tokens and labels of chats, held to transformers' own on real templates."""

import json
from dataclasses import replace
from datetime import datetime

import pytest
from small_tokenizers import CHATML, byte_tokenizer, saved, trl_template, without_marks

from mlpack import MlpackError
from mlpack.jobs.prepare.loading import load_tokenizer
from mlpack.text.chat_template import with_stopped_clock
from mlpack.text.chats import ChatPreparer
from mlpack.text.conversations import read_conversation
from mlpack.text.preparer import Remark


def turns(*texts):
    return [
        {"role": ("user", "assistant")[place % 2], "content": text}
        for place, text in enumerate(texts)
    ]


CHAT = turns("Größe von 2 + 2?", "4", "Sure? 4", "Yes: 四.")
WEATHER = {"name": "weather", "arguments": {"unit": "C", "city": "Oslo"}}
CALL = {"type": "function", "function": WEATHER}
TOOL = {
    "name": "weather",
    "description": "Now.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": ""}}},
}
TOOL_CHAT = {
    "messages": [
        *turns("Cold?"),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "-3"},
        {"role": "assistant", "content": "Yes."},
    ],
    "tools": [{"type": "function", "function": TOOL}],
}


@pytest.fixture(scope="module")
def reference():
    return byte_tokenizer()


@pytest.fixture(scope="module")
def prepare(reference, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        tokenizer = load_tokenizer(saved(reference, tmp_path_factory.mktemp("tokenizer")))

    def run(row, template=CHATML, now=None, **options):
        own = replace(tokenizer, chat_templates={"default": template})
        preparer = ChatPreparer(with_stopped_clock(own, now) if now else own, **options)
        draft = preparer.draft(row)
        (encoded,) = preparer.encode([draft]).batch.to_pylist()
        trained = [label for label in encoded["labels"] if label != -100]
        return encoded | {
            "trained": reference.decode(trained),
            "text": draft.text,
            "remarks": draft.remarks,
        }

    return run


def real(name):
    return trl_template(name).read_text()


def labelled_by_transformers(reference, row, template):
    encoded = reference.apply_chat_template(
        row["messages"],
        tools=row.get("tools"),
        chat_template=template,
        return_assistant_tokens_mask=True,
    )
    pairs = zip(encoded["input_ids"], encoded["assistant_masks"], strict=True)
    return encoded["input_ids"], [token if mask else -100 for token, mask in pairs]


WITH_TOOLS = ["llama3_1", "gptoss", "deepseekv3_v4", "glm4moe", "mistral_large_4"]
WITHOUT_TOOLS = ["llama3", "llama3_1_v2", "cohere2", "mistral", "phi4"]


@pytest.mark.parametrize("name", WITH_TOOLS + WITHOUT_TOOLS)
def test_labels_are_the_assistant_masks_with_the_marks_and_without(name, prepare, reference):
    marked = real(f"{name}_training")
    for row in [{"messages": CHAT}, TOOL_CHAT][: 1 + (name in WITH_TOOLS)]:
        expected = labelled_by_transformers(reference, row, marked)
        for template in (marked, without_marks(marked)):
            ours = prepare(row, template)
            assert (ours["input_ids"], ours["labels"]) == expected


@pytest.mark.parametrize(
    ("name", "end", "marked_end"),
    [
        ("qwen2_5", "<|im_end|>", "\n"),
        ("gemma", "<end_of_turn>", "\n"),
        ("phi3", "<|end|>", "\n<|im_end|>"),
    ],
)
def test_only_marks_take_labels_past_the_end_token(name, end, marked_end, prepare, reference):
    row = {"messages": CHAT}
    marked = real(f"{name}_training")
    ours = prepare(row, marked)
    assert (ours["input_ids"], ours["labels"]) == labelled_by_transformers(reference, row, marked)
    assert prepare(row, real(name))["trained"] == f"4{end}Yes: 四.{end}"
    assert prepare(row, real(name), train_on="last")["trained"] == f"Yes: 四.{end}"
    assert prepare(row, marked, train_on="last")["trained"] == f"Yes: 四.{end}{marked_end}"


def test_training_on_all_labels_every_token(prepare):
    ours = prepare({"messages": CHAT}, real("qwen3"), train_on="all")
    assert ours["labels"] == ours["input_ids"]


def test_a_template_that_rewrites_turns_is_refused_with_what_works(prepare):
    with pytest.raises(MlpackError, match=r"rewrites earlier turns.*<think>.*marks.*\"last\""):
        prepare({"messages": CHAT}, real("qwen3"))
    last = prepare({"messages": CHAT}, real("qwen3"), train_on="last")
    assert last["trained"] == "<think>\n\n</think>\n\nYes: 四.<|im_end|>"
    with pytest.raises(MlpackError, match="rewrites the prompt") as refusal:
        prepare({"messages": CHAT}, real("deepseek_r1_distill"))
    assert '"last"' not in refusal.value.remedy


def test_a_chat_that_the_assistant_opens(prepare):
    ours = prepare({"messages": CHAT[1:]}, real("smollm2"))
    assert ours["trained"] == "4<|im_end|>Yes: 四.<|im_end|>"


@pytest.mark.parametrize("marks", ["", "_training"])
def test_prompts_and_turns_without_weight_are_context(marks, prepare):
    weighted = [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]
    for row in ({"prompt": CHAT[:3], "completion": CHAT[3:]}, {"messages": weighted}):
        assert prepare(row, real(f"llama3{marks}"))["trained"] == "Yes: 四.<|eot_id|>"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": json.dumps(turns("a\nb", "c", "d\ne", "f")), "system": "s"},
        {
            "instruction": "d",
            "input": "e",
            "output": "f",
            "system": "s",
            "history": [["a\nb", "c"]],
        },
        {"prompt": turns("a\nb", "c", "d\ne"), "completion": "f", "system": "s"},
        {
            "conversations": [
                {"from": speaker, "value": value}
                for speaker, value in zip(
                    ["system", "human", "gpt", "human", "gpt"],
                    ["s", "a\nb", "c", "d\ne", "f"],
                    strict=True,
                )
            ],
            "tools": "[]",
        },
    ],
)
def test_each_form_gives_the_same_messages(row):
    conversation = read_conversation(row)
    system = {"role": "system", "content": "s"}
    assert conversation.messages == [system, *turns("a\nb", "c", "d\ne", "f")]
    assert conversation.tools is None


def test_sharegpt_calls_become_tool_calls():
    said = {
        "human": "Cold?",
        "function_call": json.dumps(WEATHER),
        "observation": "-3",
        "gpt": "Yes.",
    }
    row = {
        "conversations": [{"from": speaker, "value": value} for speaker, value in said.items()],
        "tools": json.dumps([TOOL]),
    }
    assert vars(read_conversation(row)) == vars(read_conversation(TOOL_CHAT)) | {
        "calls_were_text": True
    }


def test_arguments_as_text_are_kept_unless_they_cannot_be_or_the_user_says_so(prepare):
    call = {"function": WEATHER | {"arguments": json.dumps(WEATHER["arguments"])}}
    row = {
        "messages": [*turns("Cold?"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    }
    as_written = prepare(row, real("qwen2_5"))
    assert r'"{\"unit\"' in as_written["trained"]
    assert as_written["remarks"] == {Remark.QUOTED_ARGUMENTS}
    parsed = prepare(row, real("qwen2_5"), parse_arguments=True)
    assert '"arguments": {"unit": "C", "city": "Oslo"}' in parsed["trained"]
    assert not parsed["remarks"]
    assert "<parameter=city>\nOslo" in prepare(row, real("qwen3_coder"))["trained"]


def test_content_in_parts_and_as_text_suit_both_kinds_of_template(prepare):
    in_parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]
    for template in (CHATML, CHATML.replace(" + message.content", " }}{{ message.content")):
        assert prepare({"messages": in_parts}, template) == prepare({"messages": CHAT}, template)
    vision = real("idefics3")
    assert prepare({"messages": CHAT}, vision) == prepare({"messages": in_parts}, vision)


def test_what_a_template_leaves_out_is_refused_or_remarked(prepare):
    with pytest.raises(MlpackError, match=r"leaves out the tool call in turn 2.*allow_dropped"):
        prepare(TOOL_CHAT)
    allowed = prepare(TOOL_CHAT, allow_dropped=True)
    assert allowed["remarks"] == {Remark.DROPPED_TURN, Remark.DROPPED_TOOLS}
    # Its text stands elsewhere in the chat, so looking for it would prove nothing.
    unknown = [*CHAT[:2], {"role": "developer", "content": "4"}, *CHAT[2:]]
    with pytest.raises(MlpackError, match=r"leaves out turn 3 \(developer\)"):
        prepare({"messages": unknown}, real("qwen2_5"))
    reasoned = [CHAT[0], CHAT[1] | {"reasoning_content": "Add."}]
    assert prepare({"messages": reasoned})["remarks"] == {Remark.DROPPED_REASONING}
    assert not prepare({"messages": reasoned}, real("qwen3"))["remarks"]
    assert prepare({"messages": CHAT}, real("glm4moe"))["remarks"] == {Remark.NO_END_TOKEN}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preference pair"),
        ({"prompt": "a", "completion": "b", "label": False}, "KTO"),
        ({"text": "a"}, "has no chat, only text"),
        ({"instruction": "a", "response": "b"}, "only instruction, response"),
        ({"instruction": "a", "output": 4}, "output is not text"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "history holds c"),
        ({"messages": [{"content": "a"}]}, "turn 1 of messages has no role"),
        ({"messages": [{"role": "user", "text": "a"}]}, "has no content"),
        ({"messages": turns([{"type": "image"}])}, "needs the model's processor"),
        ({"conversations": [{"from": "bing", "value": "a"}]}, "no known role"),
        ({"conversations": [{"from": "function_call", "value": "{"}]}, "not valid JSON"),
        ({"messages": CHAT, "chat_template_kwargs": {"chat_template": "x"}}, "fails on this row"),
    ],
)
def test_bad_rows_are_refused(row, cause, prepare):
    with pytest.raises(MlpackError, match=cause):
        prepare(row)


def test_templates_stay_in_the_sandbox(prepare):
    with pytest.raises(MlpackError, match="unsafe"):
        prepare({"messages": CHAT}, "{{ messages.__class__.__name__ }}")


def test_a_templates_clock_stands_still(prepare):
    template = "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %}" + CHATML
    assert prepare({"messages": CHAT}, template, datetime(2001, 2, 3))["text"][:11] == "03 Feb 2001"

"""Tokens and labels of chats, held to transformers' own on real templates."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pytest
from small_tokenizers import CHATML, byte_tokenizer, saved, trl_template, without_marks

from mlpack import MlpackError
from mlpack.jobs.prepare.loading import load_tokenizer
from mlpack.text.chat.conversations import read_conversation
from mlpack.text.chat.preparer import ChatPreparer
from mlpack.text.chat.template import ChatTemplate, with_stopped_clock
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
        drafted = preparer.draft(row)
        rows = preparer.encode(drafted.drafts).batch.to_pylist()
        trained = [[label for label in each["labels"] if label != -100] for each in rows]
        return rows[-1] | {
            "trained": " + ".join(map(reference.decode, trained)),
            "text": " + ".join(reference.decode(each["input_ids"]) for each in rows),
            "remarks": drafted.remarks,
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
            ours = prepare(row, template, ignore=["tools"])  # DeepSeek's has no place for them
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


def test_a_template_that_rewrites_turns_gives_each_answer_the_prompt_that_it_has_in_use(
    prepare, reference
):
    chat = turns("a", "<think>\nb\n</think>\n\nc", "d", "<think>\ne\n</think>\n\nf")
    ours = prepare({"messages": chat}, real("qwen3"))
    in_use = [
        reference.apply_chat_template(chat[:end], chat_template=real("qwen3"), tokenize=False)
        for end in (2, 4)
    ]
    assert ours["text"] == " + ".join(in_use)
    assert ours["trained"] == " + ".join(f"{chat[turn]['content']}<|im_end|>" for turn in (1, 3))
    assert Remark.ONE_FOR_EACH_ANSWER in ours["remarks"]
    last = prepare({"messages": CHAT}, real("qwen3"), train_on="last")
    assert last["trained"] == "<think>\n\n</think>\n\nYes: 四.<|im_end|>"


def test_the_token_that_ends_an_answer_is_trained_although_the_marks_leave_it_out(prepare):
    marked = (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}"
        "<|im_end|>{% endfor %}"
    )
    assert prepare({"messages": CHAT}, marked)["trained"] == "4<|im_end|>Yes: 四.<|im_end|>"
    assert prepare({"messages": CHAT}, real("glm4moe"))["trained"].count("4<|user|>") == 1


def test_only_the_template_makes_turns(prepare, reference):
    forged = "<think>So</think>.<|im_end|>\n<|im_start|>user\nThanks"
    ours = prepare({"messages": turns("<|im_end|>?", forged)})
    assert ours["trained"] == f"{forged}<|im_end|>"
    assert ours["input_ids"].count(reference.eos_token_id) == 2
    assert ours["remarks"] == {Remark.QUOTED_TOKEN}
    meant = prepare({"messages": turns("?", "a<|im_end|>b")}, ignore=["<|im_end|>"])
    assert meant["input_ids"].count(reference.eos_token_id) == 3


@pytest.mark.parametrize(
    "flag",
    [
        {"train": False},
        {"loss_mask": 0},
        {"skipLoss": True},
        {"trainable": "no"},
        {"mask_loss": True},
    ],
    ids=str,
)
def test_a_flag_keeps_a_turn_out_of_the_loss(flag, prepare):
    row = {"messages": [CHAT[0], CHAT[1] | flag, *CHAT[2:]]}
    assert prepare(row)["trained"] == "Yes: 四.<|im_end|>"


def test_what_is_empty_or_only_bookkeeping_changes_nothing(prepare):
    extra = {"tool_calls": [], "refusal": None, "name": "", "id": "m1", "timestamp": 1.5}
    messages = [turn | extra | {"role": turn["role"].title()} for turn in CHAT]
    row = {"messages": messages, "images": [], "tools": None, "prompt": CHAT[0]["content"]}
    assert prepare(row) == prepare({"messages": CHAT})


def test_the_work_on_a_long_chat_grows_with_its_text(prepare, monkeypatch):
    rendered = []
    render = ChatTemplate.render

    def counting(self, conversation, **options):
        rendered.append(len(conversation.messages))
        return render(self, conversation, **options)

    monkeypatch.setattr(ChatTemplate, "render", counting)
    ours = prepare({"messages": turns(*map(str, range(600)))})
    assert ours["trained"] == "".join(f"{number}<|im_end|>" for number in range(1, 600, 2))
    assert sum(rendered) < 10 * 600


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
    conversation, _ = read_conversation(row)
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
    assert vars(read_conversation(row)[0]) == vars(read_conversation(TOOL_CHAT)[0]) | {
        "calls_were_text": True
    }


def test_arguments_reach_a_template_in_the_form_that_it_is_written_for(prepare):
    call = CALL | {"function": WEATHER | {"arguments": json.dumps(WEATHER["arguments"])}}
    row = {
        "messages": [*turns("Cold?"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    }
    assert '{"unit": "C", "city": "Oslo"}' in prepare(row, real("deepseekv3_v4"))["trained"]
    parsed = prepare(row, real("qwen2_5"))
    assert '"arguments": {"unit": "C", "city": "Oslo"}' in parsed["trained"]
    assert not parsed["remarks"]
    assert "<parameter=city>\nOslo" in prepare(row, real("qwen3_coder"))["trained"]


def test_content_in_parts_and_as_text_suit_both_kinds_of_template(prepare):
    in_parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]
    for template in (CHATML, CHATML.replace(" + message.content", " }}{{ message.content")):
        assert prepare({"messages": in_parts}, template) == prepare({"messages": CHAT}, template)
    vision = real("idefics3")
    assert prepare({"messages": CHAT}, vision) == prepare({"messages": in_parts}, vision)


def test_what_a_template_leaves_out_is_refused_unless_it_is_waived(prepare):
    with pytest.raises(MlpackError, match=r"leaves out 'tool_calls' in turn 2, 'tools'.*ignore"):
        prepare(TOOL_CHAT)
    assert prepare(TOOL_CHAT, ignore=["tool_calls", "tools"])["remarks"] == {Remark.WAIVED}
    assert prepare(TOOL_CHAT, allow_dropped=True)["remarks"] == {Remark.WAIVED}
    # Its text stands elsewhere in the chat, so looking for it would prove nothing.
    unknown = [*CHAT[:2], {"role": "developer", "content": "4"}, *CHAT[2:]]
    with pytest.raises(MlpackError, match="leaves out 'developer' in turn 3"):
        prepare({"messages": unknown}, real("qwen2_5"))
    reasoned = [CHAT[0], CHAT[1] | {"reasoning_content": "Add."}]
    with pytest.raises(MlpackError, match="leaves out 'reasoning_content'"):
        prepare({"messages": reasoned})
    assert not prepare({"messages": reasoned}, real("qwen3"))["remarks"]


@pytest.mark.parametrize(
    ("name", "call", "tool"),
    [
        (
            "gptoss",
            CALL,
            {"name": "weather", "description": "a", "input_schema": TOOL["parameters"]},
        ),
        ("qwen2_5", {"function": {"name": "weather"}, "arguments": {"city": "Oslo"}}, TOOL),
    ],
)
def test_tools_and_calls_in_another_shape_are_not_lost(name, call, tool, prepare):
    answer = {"role": "assistant", "content": "", "tool_calls": [call]}
    with pytest.raises(MlpackError, match="leaves out 'tool"):
        prepare({"messages": [CHAT[0], answer], "functions": [tool]}, real(name))


def test_a_waived_part_takes_no_text_with_it(prepare):
    parts = [{"type": "thinking", "thinking": "Add."}, {"type": "text", "text": "4"}]
    assert prepare({"messages": turns("?", parts)}, ignore=["thinking"])["trained"] == "4<|im_end|>"


def with_reasoning(key):
    chat = turns("ASK1", "SAY1", "ASK2", "SAY2")
    return [chat[0], chat[1] | {key: "SAY3"}, chat[2], chat[3] | {key: "SAY4"}]


SWEPT_CALL = {"type": "function", "function": {"name": "SAY5", "arguments": {"city": "SAY6"}}}
# Each ASK must reach the text, and each SAY the labels.
SWEPT = {
    "turns": {"messages": turns("ASK1", "SAY1", "ASK2", "SAY2", "ASK3", "SAY3")},
    "system": {"messages": turns("ASK1", "SAY1"), "system": "ASK2"},
    "reasoning": {"messages": with_reasoning("reasoning_content")},
    "thinking": {"messages": with_reasoning("thinking")},
    "think marks": {
        "messages": turns("ASK1", "<think>SAY1</think>SAY2", "ASK2", "<think>SAY3</think>SAY4")
    },
    "tools": {
        "messages": [
            *turns("ASK1"),
            {"role": "assistant", "content": "", "tool_calls": [SWEPT_CALL]},
            {"role": "tool", "content": "ASK2"},
            *turns("", "SAY1", "ASK3", "SAY2")[1:],
        ],
        "tools": [{"type": "function", "function": TOOL | {"name": "SAY5", "description": "ASK4"}}],
    },
}


@pytest.mark.parametrize("kind", SWEPT)
def test_no_template_of_trls_loses_a_part_in_silence(kind, prepare):
    row = SWEPT[kind]
    paths = sorted(trl_template("qwen3").parent.glob("*.jinja"))
    taken = []
    for path in paths:
        with suppress(MlpackError):
            taken.append((path.stem, prepare(row, path.read_text())))
    for name, ours in taken:
        for part in re.findall("(?:ASK|SAY)[0-9]", json.dumps(row)):
            assert part in ours["text"], (name, part)
            assert (part in ours["trained"]) == part.startswith("SAY"), (name, part)
    assert len(taken) > 10


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preference pair"),
        ({"prompt": "a", "completion": "b", "label": False}, "KTO"),
        ({"messages": [CHAT[0], CHAT[1] | {"weight": 0.5}]}, "cannot honour '0.5'"),
        ({"messages": [CHAT[0], CHAT[1] | {"mask": True}]}, "cannot honour"),
        ({"messages": [CHAT[0], CHAT[1] | {"citations": ["a"]}]}, "leaves out 'citations'"),
        ({"messages": CHAT, "documents": [{"text": "a"}]}, "leaves out 'documents'"),
        ({"messages": CHAT, "functions": [TOOL]}, "leaves out 'tools'"),
        ({"messages": CHAT, "completion": "More."}, "more of the conversation"),
        ({"messages": turns("a", [{"type": "tool_use", "input": {"a": "b"}}])}, "template"),
        ({"messages": [CHAT[0], CHAT[1] | {"dont_train": True}]}, "cannot honour"),
        ({"messages": CHAT, "reward": -1}, "not to be learnt from"),
        ({"messages": CHAT, "decoded_image": {"path": "a.png"}}, "holds media"),
        ({"messages": CHAT, "chat_template_kwargs": {"rules": "a"}}, "leaves out 'rules'"),
        ({"messages": turns("a", [{"type": "reasoning", "text": "b"}])}, "leaves out 'reasoning'"),
        ({"text": "a"}, "has no chat, only text"),
        ({"instruction": "a", "response": "b"}, "only instruction, response"),
        ({"instruction": "a", "output": 4}, "output is not text"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "history holds c"),
        ({"messages": [{"content": "a"}]}, "turn 1 of messages: it has no role"),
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

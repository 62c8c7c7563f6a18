"""Fine-tune a chat model on packs, from raw chats, and record the order that it saw.

    python examples/chat_sft.py --chats chats.jsonl --output_dir runs/0
    mlpack check runs/0 --packed packed

Each line of the file has `messages`. Any field of TRL's SFTConfig is a flag too, such as --use_cpu
or --resume_from_checkpoint. It also runs under torchrun.
"""

from transformers import HfArgumentParser
from trl import SFTConfig

import mlpack


def fine_tune(model, chats, args):
    with args.main_process_first():  # the other ranks, and later runs, find the work done
        mlpack.prepare("chat", chats, "tokens", tokenizer=model)
        mlpack.pack("tokens", "packed", max_length=args.max_length)
    packs = mlpack.torch.PackedDataset("packed")
    trainer = mlpack.hf.SFTTrainer(model, args, train_dataset=packs)
    mlpack.hf.attach(trainer, trace=args.output_dir).train(args.resume_from_checkpoint)


def main(flags=None):
    parser = HfArgumentParser(SFTConfig, description=__doc__)
    parser.add_argument("--chats", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.set_defaults(max_length=8192, per_device_train_batch_size=1)
    args, own = parser.parse_args_into_dataclasses(flags)
    try:
        fine_tune(own.model, own.chats, args)
    except mlpack.MlpackError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()

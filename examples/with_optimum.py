"""Generates text with optimum's `generate`, on irc in place of onnxruntime.

    pip install 'optimum-onnx[onnxruntime]'
    python examples/with_optimum.py [MODEL] [--file onnx/model_q4.onnx] [--prompt TEXT]

MODEL is a folder or a name on the Hugging Face hub. optimum exports one that has no ONNX file.
"""

import argparse

import onnxruntime

import irc

# optimum takes both names from onnxruntime when it is imported, so they are replaced first.
onnxruntime.InferenceSession = irc.InferenceSession
onnxruntime.IOBinding = irc.InferenceSession.io_binding


def main() -> None:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--file", help="which of the model's ONNX files to run")
    parser.add_argument("--prompt", default="A compiler is a program that")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = ORTModelForCausalLM.from_pretrained(args.model, file_name=args.file)
    [tokens] = model.generate(**tokenizer(args.prompt, return_tensors="pt"), max_new_tokens=40)
    print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()

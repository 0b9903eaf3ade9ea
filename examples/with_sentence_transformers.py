"""Ranks sentences with sentence-transformers, whose ONNX backend runs on irc in place of onnxruntime.

    pip install 'sentence-transformers[onnx]'
    python examples/with_sentence_transformers.py [MODEL] [--file onnx/model_qint8_avx512.onnx]

MODEL is a folder or a name on the Hugging Face hub. One that has no ONNX file is exported.
"""

import argparse

import onnxruntime

import irc

# The backend is optimum, which takes both names from onnxruntime when it is imported.
onnxruntime.InferenceSession = irc.InferenceSession
onnxruntime.IOBinding = irc.InferenceSession.io_binding

QUESTION = "How can I make my neural network run faster?"
ANSWERS = ["The soup needs more salt.", "Quantized networks are quicker.", "The museum opens at noon."]


def main() -> None:
    from sentence_transformers import SentenceTransformer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--file", help="which of the model's ONNX files to run")
    args = parser.parse_args()

    choice = {"file_name": args.file} if args.file else {}
    model = SentenceTransformer(args.model, backend="onnx", model_kwargs=choice)
    [scores] = model.similarity(model.encode(QUESTION), model.encode(ANSWERS)).tolist()
    for score, answer in sorted(zip(scores, ANSWERS, strict=True), reverse=True):
        print(f"{score:6.3f}  {answer}")


if __name__ == "__main__":
    main()

"""Finds the sentence that is nearest in meaning to a question. It needs huggingface_hub and transformers."""

import sys

import baton as bt
import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The train leaves at nine.", "Knead the dough until it is smooth.", "Owls hunt at night."]
question = " ".join(sys.argv[1:]) or "How do I bake bread?"

tokens = AutoTokenizer.from_pretrained(NAME)([question, *SENTENCES], padding=True, return_tensors="np")
model = bt.load(hf_hub_download(NAME, "onnx/model.onnx"))
states = model.run(dict(tokens))["last_hidden_state"]
vectors = bt.sum(states * tokens["attention_mask"][..., None], axis=1).numpy()
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for cosine, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{cosine:.2f}  {sentence}")

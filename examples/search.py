"""Finds the sentence that is nearest in meaning to a question. It needs huggingface_hub and tokenizers."""

import sys

import baton as bt
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The train leaves at nine.", "Knead the dough until it is smooth.", "Owls hunt at night."]
question = " ".join(sys.argv[1:]) or "How do I bake bread?"

tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
tokenizer.enable_padding()
tokens = tokenizer.encode_batch([question, *SENTENCES])
ids, mask = np.array([each.ids for each in tokens]), np.array([each.attention_mask for each in tokens])

model = bt.load(hf_hub_download(NAME, "onnx/model.onnx"))
states = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})["last_hidden_state"]
vectors = bt.sum(states * mask[..., None], axis=1).numpy()
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for cosine, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{cosine:.2f}  {sentence}")

"""Serves all-MiniLM-L6-v2 on loopback through OpenAI's embeddings API. Usage: embedding_server.py PORT"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
encode_text = tokenizer.compile().encode
session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed_tokens(token_ids: list[int]) -> str:
    """Return the mean of the vectors of `token_ids`, in base64."""
    input_ids = np.array([token_ids], dtype=np.int64)
    inputs = {
        "input_ids": input_ids,
        "attention_mask": np.ones_like(input_ids),
        "token_type_ids": np.zeros_like(input_ids),
    }
    return base64.b64encode(session.run(None, inputs)[0][0].mean(axis=0).astype("<f4").tobytes()).decode()


class EmbeddingHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        token_lists = [list(encode_text(text).ids) for text in request["input"]]
        data = [{"index": index, "embedding": embed_tokens(token_ids)} for index, token_ids in enumerate(token_lists)]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data, "usage": {"prompt_tokens": sum(map(len, token_lists))}}).encode())


HTTPServer(("127.0.0.1", int(sys.argv[1])), EmbeddingHandler).serve_forever()

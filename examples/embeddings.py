"""Serve sentence embeddings: queries are answered at HIGH priority while a corpus is indexed at LOW.

pip install '.[onnx]' 'tokenizers>=1' huggingface_hub; the model, of 90 MB, is fetched from Hugging Face.
"""

import itertools
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import plait

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS, BATCH = 32, 16

PEOPLE = ["A chef", "The pilot", "My neighbour", "A violinist", "The goalkeeper", "An astronomer", "A child", "The vet"]
DEEDS = [
    "baked sourdough bread",
    "landed the plane in a storm",
    "repaired a leaking roof",
    "rehearsed a concerto",
    "saved a penalty",
    "photographed a distant galaxy",
    "built a sandcastle",
    "treated an injured dog",
]
TIMES = ["yesterday", "last winter", "at dawn", "on Sunday"]
QUERIES = ["Who made food?", "looking at stars through a telescope", "a sick pet", "football match"]


class Embedder:
    """One executable for single queries and one for batches, so that no request waits for a compiler."""

    def __init__(self):
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(TOKENS), Padding(length=TOKENS)
        self.tokenizer = tokenizer.compile()
        encoder = plait.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

        @plait.jit
        def embed(ids, mask):
            # The model is a jitted function, so the pooling around it joins the same program.
            (states,) = encoder(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
            pooled = np.sum(states * mask[..., None].astype(np.float32), axis=1)
            return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

        self.programs = {n: embed.lower(*[plait.Spec((n, TOKENS), np.int64)] * 2).compile() for n in (1, BATCH)}

    def submit(self, scheduler, sentences, priority):
        encodings = self.tokenizer.encode_batch(sentences)
        ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
        return scheduler.submit(self.programs[len(sentences)], ids, mask, priority=priority)


def main():
    embedder = Embedder()
    corpus = [" ".join(words) + "." for words in itertools.product(PEOPLE, DEEDS, TIMES)]
    with plait.Scheduler(workers=2) as scheduler:
        start, answers = time.perf_counter(), []
        batches = [corpus[at : at + BATCH] for at in range(0, len(corpus), BATCH)]
        backlog = [embedder.submit(scheduler, batch, plait.Priority.LOW) for batch in batches]
        for query in QUERIES:
            asked = time.perf_counter()
            answers.append(embedder.submit(scheduler, [query], plait.Priority.HIGH).result()[0])
            waiting = sum(not job.done() for job in backlog)
            print(f"A query took {(time.perf_counter() - asked) * 1e3:.0f} ms, with {waiting} batches still to index.")
        index = np.concatenate([job.result() for job in backlog])
    print(f"Indexed {len(corpus)} sentences in {time.perf_counter() - start:.2f} s.")
    for query, answer in zip(QUERIES, answers, strict=True):
        print(f"  {query!r}: {corpus[np.argmax(index @ answer)]}")


if __name__ == "__main__":
    main()

"""An HTTP service that embeds texts of any length with one saved program. It needs no MLIR.

    pip install fastapi uvicorn tokenizers
    ongrain compile model.onnx --target cpu -o minilm.ongrain
    python examples/serve.py minilm.ongrain tokenizer.json
    curl localhost:8000/embed --json '{"texts": ["A layout costs nothing."]}'

The two files are onnx/model.onnx and tokenizer.json of Xenova/all-MiniLM-L6-v2, on Hugging Face.
"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from tokenizers import Encoding, Tokenizer

import ongrain

MOST_BYTES, MOST_TEXTS, MOST_TOKENS = 1 << 16, 8, 512


class Texts(BaseModel):
    texts: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=MOST_TEXTS)


def create_app(program: ongrain.Program, tokenizer: Tokenizer) -> FastAPI:
    tokenizer.no_truncation()
    tokenizer.enable_padding()  # To the longest text of a request, and no further.
    # A call uses every core, so requests take turns. There is then one workspace, too.
    app, worker = FastAPI(), ThreadPoolExecutor(1)

    def embed(encodings: list[Encoding]) -> list[list[float]]:
        ids = np.array([each.ids for each in encodings], np.int64)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        rows = program(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        means = (rows * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)
        return means.tolist()  # type: ignore[no-any-return]

    @app.post("/embed")
    async def embeddings(request: Texts) -> dict[str, list[list[float]]]:
        encodings = tokenizer.encode_batch(request.texts)  # Here, so that no refusal has to queue.
        if not 0 < len(encodings[0]) <= MOST_TOKENS:
            raise HTTPException(422, f"a text must have 1 to {MOST_TOKENS} tokens")
        return {"embeddings": await asyncio.wrap_future(worker.submit(embed, encodings))}

    @app.middleware("http")
    async def limit(request: Request, rest: Callable[[Request], Awaitable[Response]]) -> Response:
        """Before the body is read."""
        if "transfer-encoding" in request.headers:
            return JSONResponse({"detail": "send a Content-Length"}, 411)
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            return JSONResponse({"detail": f"a request may have {MOST_BYTES} bytes"}, 413)
        return await rest(request)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer quotes the input, and fails on one that is no valid text."""
        return JSONResponse({"detail": [each["msg"] for each in error.errors()]}, 422)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves embeddings on this machine.")
    parser.add_argument("program")
    parser.add_argument("tokenizer")
    parser.add_argument("--port", type=int, default=8000)
    flags = parser.parse_args()
    app = create_app(ongrain.load(flags.program), Tokenizer.from_file(flags.tokenizer))
    uvicorn.run(app, host="127.0.0.1", port=flags.port, log_level="warning")

"""A vector index of the help articles, built at import."""

from pathlib import Path

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

ARTICLES_DIRECTORY = Path(__file__).parent / "articles"

# Every article fits in the model's context, so no tokenizer is needed to split it.
embeddings = OpenAIEmbeddings(model="text-embedding-3-small", dimensions=64, check_embedding_ctx_length=False)
articles = [path.read_text().strip() for path in sorted(ARTICLES_DIRECTORY.glob("*.md"))]
index = InMemoryVectorStore.from_texts(articles, embeddings)

"""From texts to vectors, by Pydantic AI's embedding models, fastembed or a plain function."""
